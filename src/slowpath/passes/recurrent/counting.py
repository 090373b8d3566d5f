"""What a WHILE loop does with its counters: how often it runs, and which rows it reads and writes."""

from __future__ import annotations

import numpy as np

from slowpath.graph.recurrence import Subgraph
from slowpath.graph.symbolic import ONE, Arithmetic, Formula
from slowpath.graph.view import Op, Tensor

STEP, ZERO, REST = Formula.of("step"), Formula.of(ONE, 0), Formula.of(ONE, -1)
NEXT = STEP + Formula.of(ONE)


def formulas(tensor: Tensor, counters: tuple[Tensor, ...] = ()) -> list[Formula]:
    """Of a tensor of integers, in which each counter is STEP. Empty if it is not understood."""
    found = _WithCounters(counters).value_of(tensor)
    return [] if found is None else found.ravel().tolist()


class _WithCounters(Arithmetic):
    def __init__(self, counters: tuple[Tensor, ...]) -> None:
        super().__init__({})
        self._values.update(dict.fromkeys(counters, np.array(STEP, dtype=object)))


def uncast(tensor: Tensor) -> Tensor:
    """Converters put a cast to the same type where a body's output is declared unlike its input."""
    cast = tensor.made_by("cast")
    return cast.inputs[0] if cast and cast.inputs[0].dtype == tensor.dtype else tensor


def counters_of(loop: Op) -> tuple[Tensor, ...]:
    """The body's inputs that start at 0 and grow by 1."""
    body: Subgraph = loop.attributes["body"]
    return tuple(
        inner
        for first, inner, following in zip(loop.inputs, body.inputs, body.outputs, strict=True)
        if (first.dtype, first.shape, first.integers) == ("int32", (), [0])
        and following.shape == ()
        and formulas(following, (inner,)) == [NEXT]
    )


def limit_of(loop: Op, counters: tuple[Tensor, ...]) -> int | Tensor | None:
    """The number of steps, or the loop's input that holds it. None if anything else may end the loop."""
    cond, body = loop.attributes["cond"], loop.attributes["body"]
    slots = {tensor: at for at, tensor in enumerate(cond.inputs)}
    limits, tests = set[int | Tensor](), set(cond.outputs)
    for op in reversed(cond.ops):
        if op.operation == "logical_and" and op.output in tests:
            tests = tests - {op.output} | set(op.inputs)
            continue
        if op.operation not in ("less", "greater") or op.output not in tests:
            return None
        tests.remove(op.output)
        counter, limit = op.inputs if op.operation == "less" else op.inputs[::-1]
        if counter not in slots or body.inputs[slots[counter]] not in counters or limit.shape != ():
            return None
        if (at := slots.get(limit)) is not None and body.inputs[at] is body.outputs[at]:
            limit = loop.inputs[at]
        elif not limit.integers:
            return None
        limits.add(limit.integers[0] if limit.integers else limit)
    numbers = [each for each in limits if isinstance(each, int)]
    if tests or not limits:
        return None
    return min(numbers) if len(numbers) == len(limits) else limits.pop() if len(limits) == 1 else None


def has_rows(tensor: Tensor, count: int | Tensor) -> bool:
    """Whether its first size is `count`, however the model is resized."""
    if (op := tensor.made_by("fill", "reshape", "broadcast_to")) and len(op.inputs) == 2:
        sizes = op.inputs[op.operation != "fill"]
        if isinstance(count, int):
            return formulas(sizes)[:1] == [Formula.of(ONE, count)]
        return formulas(sizes, (count,))[:1] == [STEP] or formulas(sizes)[:1] == (formulas(count) or None)
    if op := tensor.made_by("expand_dims"):
        return count == 1 and op.inputs[1].integers == [0]
    return is_stored(tensor) and (tensor.shape or ())[:1] == (count,)


def is_stored(tensor: Tensor) -> bool:
    """A constant that no caller can replace."""
    return tensor.is_constant and not tensor.is_opaque and not tensor.packed.is_opaque


def sequence_read(op: Op, counters: tuple[Tensor, ...]) -> Tensor | None:
    """The tensor of which the op takes the row for this step."""
    if op.operation != "gather" or op.options.get("axis") or op.options.get("batch_dims"):
        return None
    sequence, index = op.inputs
    return sequence if index in counters and sequence.shape else None


def row_written(before: Tensor, after: Tensor, counters: tuple[Tensor, ...]) -> Tensor | None:
    """The row, with a first size of 1, if `after` is `before` but for that in the place of this step."""
    after, others = uncast(after), len(before.shape or ()) - 1

    def is_part(tensor: Tensor, first: Formula, count: Formula) -> bool:
        op = tensor.made_by("slice")
        bounds = [formulas(each, counters) for each in op.inputs[1:]] if op and op.inputs[0] is before else []
        return bounds == [[first, *[ZERO] * others], [count, *[REST] * others]]

    if op := after.made_by("dynamic_update_slice"):
        row = op.inputs[1]
        is_whole = row.fixed_shape and before.shape and row.shape == (1, *before.shape[1:])
        is_placed = op.inputs[0] is before and formulas(op.inputs[2], counters) == [STEP, *[ZERO] * others]
        is_write = is_whole and is_placed
    elif (op := after.made_by("concat")) and len(op.inputs) == 3 and not op.activation:
        head, row, tail = op.inputs
        is_write = not op.options["axis"] and is_part(head, ZERO, STEP) and is_part(tail, NEXT, REST)
    else:
        return None
    is_plain = before.shape and not (row.quantization or before.quantization)
    return row if is_write and is_plain and has_rows(row, 1) else None
