from __future__ import annotations

from collections import defaultdict
from math import prod

from slowpath.graph.view import Op
from slowpath.hardware import roofline
from slowpath.hardware.devices import known_targets
from slowpath.results.findings import Finding
from slowpath.results.prediction import HeavyOp, Peaks, Target
from slowpath.results.wording import count, shape_text
from slowpath.rules.rule import Diagnosis, Evidence, Rule

NAME = "tf32-cannot-help"
PAGE = """\
## What it finds

With `--target` a GPU that has TF32, the float32 matrix products and convolutions that it cannot speed up.
They are a finding when they hold half of the heavy ops' predicted time, and otherwise a note.

## Why it cannot help

TF32 makes only the multiplications faster. From each op's shape and the card's published peaks:

| Reason | Meaning |
|---|---|
| Too small | The work takes less time than launching a kernel |
| Memory-bound | The op does fewer FLOPs a byte than the card's balance |
| Few channels | Tensor Cores take channels in fours, and the padding uses up the gain |
| The same peak | GeForce cards do TF32 at their float32 rate. Only 16 bits are faster there |

A convolution's FLOPs a byte are set by its channels and filter, so a larger image or batch does not help.
cuDNN and cuBLAS may also pick a float32 kernel for such an op, and then the results do not change either.

## Fix the file

There is no rewrite: nothing is lost with TF32 on. To see what it does to the outputs:

```
slowpath compare MODEL --switch tf32 --target DEVICE
```

## Fix the source

Batch small calls together, and use tens of channels or more, in multiples of four. To benchmark TF32, use
such a shape, and leave the first calls out of the timing, as cuDNN tries every algorithm in them.

```python
tf.nn.conv2d(tf.random.normal([32, 56, 56, 256]), tf.random.normal([3, 3, 256, 256]), 1, "SAME")
```
"""
MOST_OF_THE_TIME = 0.5
CLEAR_GAIN = 1.5
CARD_THAT_GAINS = "a100"


def detect(evidence: Evidence) -> Diagnosis:
    prediction = evidence.prediction
    if prediction is None or (peaks := prediction.target.peaks) is None:
        return Diagnosis()
    stuck = list(filter(_is_stuck, prediction.ops))
    if not stuck:
        return Diagnosis()
    stuck.sort(key=lambda op: -roofline.seconds(op, peaks))
    by_obstacle: dict[str | None, list[HeavyOp]] = defaultdict(list)
    for op in stuck:
        by_obstacle[op.tf32_obstacle].append(op)
    lines = [
        f"{count(len(ops), 'op')}: {_reason(ops, prediction.target, peaks)}." for ops in by_obstacle.values()
    ]
    lines.append(_what_would_gain(stuck[0], evidence, prediction.target, peaks))
    part, whole = (sum(roofline.seconds(op, peaks) for op in ops) for ops in (stuck, prediction.ops))
    # An op of unknown size may take most of the time.
    share = part / whole if all(op.flops or _is_stuck(op) for op in prediction.ops) else None
    finding = Finding(NAME, "predicted", tuple(op.name for op in stuck), "\n".join(lines), False, share)
    return Diagnosis().add(finding, (share or 0) >= MOST_OF_THE_TIME)


def _is_stuck(op: HeavyOp) -> bool:
    return op.tf32_applies and op.tf32_helps is False


def _reason(ops: list[HeavyOp], target: Target, peaks: Peaks) -> str:
    op, at = ops[0], "at" if len(ops) == 1 else "the largest at"
    if op.tf32_obstacle == "same-peak":
        return f"the {target.title}'s TF32 peak equals its float32 peak, {peaks.float32_tflops:g} TFLOPS"
    assert op.flops and op.bytes
    if op.tf32_obstacle == "too-small":
        return f"too small, {at} {op.flops:,.0f} FLOPs; launching the kernel takes longer than the work"
    channels = (
        " with {} in and {} out".format(count(op.widths[0], "channel"), op.widths[1]) if op.widths else ""
    )
    if op.tf32_obstacle == "few-channels":
        return f"too narrow{channels}; padding to a multiple of {roofline.TF32_MULTIPLE} uses up the gain"
    return (
        f"memory-bound, {at} {op.flops / op.bytes:.3g} FLOPs a byte{channels}; "
        f"on the {target.title} arithmetic is the limit only above {roofline.balance(peaks):.0f}"
    )


def _what_would_gain(row: HeavyOp, evidence: Evidence, target: Target, peaks: Peaks) -> str:
    where = "There"
    if (peaks.tf32_tflops or 0) < CLEAR_GAIN * peaks.float32_tflops:
        other = known_targets()[CARD_THAT_GAINS]
        assert other.peaks is not None
        said = "" if row.tf32_obstacle == "same-peak" else ", whose TF32 peak equals its float32 peak"
        where, peaks = f"No shape gains on this card{said}. On the {other.title}", other.peaks
        if roofline.tf32_obstacle(row, peaks) is None:
            return f"{where} this shape would gain."
    return f"{where}, {_shape_that_gains(evidence.graph.by_name[row.name], evidence, peaks)} would gain."


def _shape_that_gains(op: Op, evidence: Evidence, peaks: Peaks) -> str:
    """The narrowest op of this kind that clearly gains, at an ordinary batch."""
    taps = (evidence.shapes.of(op.inputs[1]) or (3, 3))[:2] if op.conv else ()
    rows = (32, 56, 56) if op.conv else (4096,)
    for width in (2**power for power in range(4, 14)):
        data, weights = (*rows, width), (*taps, width, width)
        flops, moved = 2.0 * prod(rows) * prod(weights), 4.0 * (2 * prod(data) + prod(weights))
        trial = HeavyOp("", op.type, "float32", flops, moved, (width, width), True, True)
        if roofline.tf32_gain([trial], peaks) >= CLEAR_GAIN:
            break
    verb = "convolved with a filter" if op.conv else "times"
    return f"an input of shape {shape_text(data)} {verb} {shape_text(weights)}"


RULE = Rule(NAME, "TF32 is allowed, but cannot make these ops faster.", PAGE, detect)
