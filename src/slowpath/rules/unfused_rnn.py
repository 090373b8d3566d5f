from __future__ import annotations

from math import prod

from slowpath.graph.cost import cost_of
from slowpath.graph.recurrence import Loop, recurrent_loops, unrolled_steps
from slowpath.graph.view import Op
from slowpath.results.findings import Basis, Finding
from slowpath.results.wording import count, percent, shape_text
from slowpath.rules.rule import FINDING_SHARE, Diagnosis, Evidence, Rule

NAME = "unfused-rnn"
PAGE = """\
## What it finds

An LSTM, a GRU or another recurrent layer that a .tflite runs as a `WHILE` loop or as steps written out, and
not as one fused op. It is a finding when the loop copies its whole output at every step, or when the cell is
so small that the loop itself is most of the work. Otherwise it runs about as fast as the fused op, and is a
note.

## Why it is slow

The converter fuses only the LSTM of Keras 2. For the others, with `return_sequences=True`, it adds each step
to the output by slicing the whole output and joining it again. The time then grows with the square of the
length.

## Fix the file

It needs a new conversion.

## Fix the source

For an LSTM, build the same layers with `tf_keras` and a fixed batch size, and copy the weights:

```python
twin = tf_keras.Sequential([
    tf_keras.Input((steps, features), batch_size=1),
    tf_keras.layers.LSTM(units, return_sequences=True),
])
twin.set_weights(model.get_weights())
tf.lite.TFLiteConverter.from_keras_model(twin).convert()
```

That gives one `UNIDIRECTIONAL_SEQUENCE_LSTM`. It keeps its state from call to call, so call
`interpreter.reset_all_variables()` before each sequence.

For any cell, and up to some hundreds of steps, `unroll=True` removes the loop and the copies. For more,
export one step that takes and returns the state, and loop in the app.
`_experimental_enable_dynamic_update_slice` only halves the copying.
"""
# Rough rates, to weigh a loop that was not timed: FLOPs and copied values in a microsecond.
FLOPS_RATE, COPY_RATE, STEP_MICROSECONDS = 20_000, 2_500, 2.0
SMALL_CELL_FLOPS, MANY_STEPS = 16_000, 16
ADVICE = {"LSTM": "Converted from tf_keras, an LSTM is one fused op."}
OTHER_ADVICE = "unroll=True, or a model of one step, needs no loop."


def detect(evidence: Evidence) -> Diagnosis:
    diagnosis = Diagnosis()
    if evidence.runtime != "litert":
        return diagnosis
    loops = recurrent_loops(evidence.graph)
    copying = [loop for loop in loops if loop.copies]
    small = [
        loop
        for loop in loops
        if (loop.steps or 0) >= MANY_STEPS and 0 < _flops(evidence, loop.body) < SMALL_CELL_FLOPS
    ]
    copied = _share(evidence, loops, [op for loop in copying for op in loop.copies])
    looped = _share(evidence, loops, [op for loop in small for op in loop.body])
    about = "" if _is_timed(evidence) else "an estimated "
    if copied >= FINDING_SHARE:
        buffer = copying[0].buffer
        whole = f"its whole output, {shape_text(buffer.shape if buffer else None)},"
        cost = f"Each step copies {whole} which takes {about}{percent(copied)} of the time."
        diagnosis.findings.append(_finding(evidence, copying, cost, copied))
    elif looped >= 3 * FINDING_SHARE:
        cost = f"It takes {about}{percent(looped)} of the time, and with so small a cell most is overhead."
        diagnosis.findings.append(_finding(evidence, small, cost, looped))
    elif loops:
        cost = (
            f"Copying its output takes {about}{percent(copied)} of the time."
            if copied
            else "Little of its time should go to the loop itself."
        )
        diagnosis.notes.append(_finding(evidence, loops, cost, copied or None))
    if unrolled := unrolled_steps(evidence.graph):
        message = (
            f"A recurrent layer is written out step by step, with {len(unrolled[0])} products by the same "
            "weights. That avoids a loop and its copies, but the file grows with the length."
        )
        names = tuple(op.name for ops in unrolled for op in ops)
        diagnosis.notes.append(Finding(NAME, "predicted", names, message, False))
    return diagnosis


def _finding(evidence: Evidence, loops: list[Loop], cost: str, share: float | None) -> Finding:
    first = loops[0]
    length = f" of {count(first.steps, 'step')}" if first.steps is not None else ""
    others = f", the first of {len(loops)}" if len(loops) > 1 else ""
    article = "A" if first.cell == "GRU" else "An"
    message = f"{article} {first.cell} runs as a WHILE loop{length}{others}. {cost}"
    message += f" {ADVICE.get(first.cell, OTHER_ADVICE)}" if share else ""
    basis: Basis = "measured" if _is_timed(evidence) and share else "predicted"
    names = [*(loop.op.name for loop in loops), *(op.name for loop in loops for op in loop.copies)]
    if share and not first.copies:
        names += [op.name for loop in loops for op in loop.body]
    return Finding(NAME, basis, tuple(dict.fromkeys(names)), message, False, share)


def _is_timed(evidence: Evidence) -> bool:
    """Ops cut out alone do not show how often a loop runs them."""
    return evidence.profile is not None and evidence.profile.method == "profiler"


def _share(evidence: Evidence, loops: list[Loop], ops: list[Op]) -> float:
    if _is_timed(evidence):
        return sum(row.share for row in evidence.times_of(ops))
    times = {op: _flops(evidence, [op]) / FLOPS_RATE for op in evidence.graph.heavy_ops}
    for loop in loops:
        size = prod(evidence.shapes.of(loop.buffer) or ()) if loop.buffer else 0
        steps = loop.steps if loop.steps is not None else evidence.shapes.assumed_size
        copies = set(loop.copies)
        for op in loop.body:
            step = times.get(op, 0) + STEP_MICROSECONDS / len(loop.body)
            times[op] = steps * (step + (size / COPY_RATE / len(copies) if op in copies else 0))
    return sum(times.get(op, 0) for op in ops) / (sum(times.values()) or 1)


def _flops(evidence: Evidence, ops: list[Op]) -> float:
    return sum(cost.flops for op in ops if (cost := cost_of(op, evidence.shapes)))


RULE = Rule(NAME, "A recurrent layer runs as a loop of small ops, and copies its output.", PAGE, detect)
