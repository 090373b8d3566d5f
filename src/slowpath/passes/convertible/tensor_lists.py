"""The tensor lists in which a loop collects its results, as in a Keras RNN, tf.scan or tf.map_fn.

The LiteRT converter turns a list into one tensor of zeros, so it has to know the shape of an element before
the loop starts. It refuses a stored shape with a dynamic dimension, and takes one that the graph computes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.operations import PURE
from slowpath.graph.view import Graph, Kind, Op, Tensor, downstream
from slowpath.passes.base import Match


def with_element_shape(view: Graph) -> Iterator[Match]:
    for op in view.ops:
        if op.type != "TensorListReserve" or not _is_unknown(op.inputs[0]):
            continue
        loop = next((each for each in op.output.consumers if each.type.endswith("While")), None)
        item = _item_written(op.output)
        if item and loop is None and item in (each.inputs[-1] for each in op.output.consumers):
            yield Match(op, [partial(_reserved_like, op, item, [])])  # the first is written before the loop
        elif item and loop:
            starts, ends = _loop_variables(loop)
            # An RNN's output is usually one of its states, which has its shape from the start.
            states = (start for start, end in zip(starts, ends, strict=True) if _source(end) is _source(item))
            sample = next((each for each in states if each.shape == item.shape), item)
            steps = _first_step(sample, set(starts) - {op.output}, loop)
            if steps is not None:
                yield Match(op, [partial(_reserved_like, op, sample, steps)])


def with_stacked_shape(view: Graph) -> Iterator[Match]:
    """The converter fails if it learns more of a list's shape from the above than the stacking op says."""
    for op in view.ops:
        is_vague = op.type == "TensorListStack" and op.inputs[1].shape == () and _is_unknown(op.inputs[1])
        if is_vague and (sizes := [-1 if size is None else size for size in op.output.shape or ()][1:]):
            yield Match(op, [partial(_stacked_as, op, sizes)])


def _stacked_as(op: Op, sizes: list[int], graph: MutableGraph) -> Value:
    return graph.copy(op, [graph.read(op.inputs[0]), graph.integers(sizes)])[0]


def _is_unknown(element_shape: Tensor) -> bool:
    return element_shape.dtype == "int32" and -1 in (element_shape.integers or ())


def _item_written(listed: Tensor) -> Tensor | None:
    passed = downstream([listed], lambda op, _: op.ref is None or op.type == "Identity")
    return next(
        (op.inputs[2] for each in passed for op in each.consumers if op.type == "TensorListSetItem"), None
    )


def _loop_variables(loop: Op) -> tuple[list[Tensor], list[Tensor]]:
    """Before the loop and after a step. The view lists the body's results next, and then the condition's."""
    count = (len(loop.inputs) - 1) // 2
    return loop.inputs[:count], loop.inputs[count : 2 * count]


def _source(tensor: Tensor) -> Tensor:
    while (op := tensor.producer) and op.type == "Identity":
        tensor = op.inputs[0]
    return tensor


def _first_step(wanted: Tensor, starts: set[Tensor], loop: Op) -> list[Op] | None:
    """The body's ops that compute `wanted` from `starts`, in order. None if they cannot run once more."""
    steps: list[Op] = []
    pending, seen = [(wanted, False)], set[Op]()
    while pending:
        tensor, is_ready = pending.pop()
        op = tensor.producer
        if op and is_ready:
            steps.append(op)
        elif tensor not in starts and op not in seen:
            if op is None or not _can_repeat(op, loop):
                return None
            seen.add(op)
            pending += [(tensor, True), *((each, False) for each in op.inputs)]
    return steps


def _can_repeat(op: Op, loop: Op) -> bool:
    """A step has no effect but its results. One without a `ref` only crosses a function's edge."""
    is_inside = op.ref is None or loop.ref[1] in op.attributes["callers"]
    return is_inside and (op.operation in PURE or op.kind in (Kind.MOVE, Kind.GATHER))


def _reserved_like(op: Op, sample: Tensor, steps: list[Op], graph: MutableGraph) -> Value:
    made: dict[Tensor, Value] = {}
    for step in steps:
        inputs = [_value(graph, made, each) for each in step.inputs]
        made.update(zip(step.outputs, graph.copy(step, inputs) if step.ref else inputs, strict=True))
    x = _value(graph, made, sample)
    sizes = graph.emit("shape", [x], like=Value((), "int32", has_rank=False))
    return graph.copy(op, [sizes, graph.read(op.inputs[1])])[0]


def _value(graph: MutableGraph, made: Mapping[Tensor, Value], tensor: Tensor) -> Value:
    return made.get(tensor) or graph.read(tensor)
