"""An unrolled TimeDistributed as one copy of its ops, on a batch that holds all the steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from slowpath.graph.copies import Copies, Plan, Source, copies_behind
from slowpath.graph.dimensions import Dimensions, dimensions_of, is_whole
from slowpath.graph.moves import axis_of
from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.view import Graph, Op, Shape, Tensor
from slowpath.passes.base import Match

FEWEST_COPIES = 3


def batch_the_copies(view: Graph) -> Iterator[Match]:
    for op in view.ops:
        is_stack = op.operation == "pack" and len(op.inputs) >= FEWEST_COPIES and op.inputs[0].shape
        if is_stack and not op.is_guarded and (plan := copies_behind(op, dimensions_of(view))):
            yield Match(op, [partial(_batched, op, plan, dimensions_of(view))])


def _batched(stack: Op, plan: Plan, sizes: Dimensions, graph: MutableGraph) -> Value:
    """The slices of one item lie side by side in the new batch, as they mostly do in memory."""
    count, ops = len(stack.inputs), [copies[0].producer for copies in plan.steps if copies[0].producer]

    def is_certain(x: Tensor) -> bool:
        return all(isinstance(each, int) for each in (sizes.of(x) or (0, None))[1:])

    def merged(x: Tensor) -> Shape:
        batch, *rest = x.shape or ()
        return batch and batch * count, *rest

    # Copies that flatten their input work at one size only.
    flat = (
        op for op in ops if op.operation == "reshape" or (op.is_heavy and len(op.inputs[0].shape or ()) == 2)
    )
    is_fixed = not all(is_certain(op.inputs[0]) for op in flat)
    values: dict[Copies, Value] = {}
    batch: int | Value = -1
    for copies, source in plan.sources.items():
        x, is_held = _items_first(graph, source), is_fixed and not is_certain(copies[0])
        may_differ = (sizes.of(source.whole) or ())[source.axis] != count
        # To hold sizes past the fourth takes a newer runtime. The last reshape can check the steps instead.
        if len(x.shape) > 4 and graph.capabilities.resizable:
            values[copies] = _reshaped(graph, x, merged(copies[0]), [-1], is_certain(copies[0]))
            batch = graph.item_of(graph.shape_of(x), 0) if may_differ else batch
            if is_held:
                graph.hold_sizes(values[copies])
            continue
        if is_held or may_differ:
            held = x.shape if is_held else (None, count, *[None] * (len(x.shape) - 2))
            graph.hold_sizes(replace(x.with_shape(held), origin=None))
        values[copies] = _reshaped(graph, x, merged(copies[0]), [-1], is_fixed or is_certain(copies[0]))
    for (copies, operands), op in zip(plan.steps.items(), ops, strict=True):
        inputs = [
            values[each] if each else graph.read(x) for each, x in zip(operands, op.inputs, strict=False)
        ]
        like = Value.like(copies[0]).with_shape(merged(copies[0]))
        if op.operation == "reshape":
            values[copies] = _reshaped(graph, inputs[0], like.shape, [-1], is_fixed=True)
        else:
            values[copies] = graph.copy(op, inputs, [like])[0]
    items, *rest = stack.inputs[0].shape or ()
    is_known = is_fixed or is_certain(stack.inputs[0])
    y = _reshaped(graph, values[tuple(stack.inputs)], (items, count, *rest), [batch, count], is_known)
    order = [0, *range(2, len(y.shape))]
    order.insert((axis_of(stack) or 0) % len(y.shape), 1)
    return graph.transpose(y, order)


def _reshaped(graph: MutableGraph, x: Value, shape: Shape, start: list[int | Value], is_fixed: bool) -> Value:
    """The sizes after `start` are stored if they are fixed, and are otherwise the last ones of `x`."""
    rest = shape[len(start) :]
    if (is_fixed and None not in rest) or not rest:
        return graph.reshape(x, shape, graph.sizes([*start, *filter(None, rest)]))
    tail = graph.window(graph.shape_of(x), {0: (len(x.shape) - len(rest), None, 1)}, (len(rest),))
    return graph.reshape(x, shape, graph.concat([graph.sizes(start), tail], 0))


def _items_first(graph: MutableGraph, source: Source) -> Value:
    """What the slices cover, as (batch, slice, ...). A transpose that they were cut from is skipped."""
    whole, rank = source.whole, len(source.index)
    order = [axis for axis in range(rank) if axis != source.axis]
    order.insert(1, source.axis)
    index, moved = [source.index[axis] for axis in order], whole.made_by("transpose")
    if moved and (before := moved.inputs[1].integers) and moved.inputs[0].quantization == whole.quantization:
        order, whole = [before[axis] % rank for axis in order], moved.inputs[0]
    x = graph.transpose(graph.read(whole), order)
    shape = tuple(size and len(range(size)[item]) for size, item in zip(x.shape, index, strict=True))
    bounds = {axis: (item.start or 0, item.stop, 1) for axis, item in enumerate(index) if not is_whole(item)}
    is_all = shape == x.shape and bounds.keys() == {1} and not graph.capabilities.resizable
    return x if is_all or not bounds else graph.window(x, bounds, shape)
