"""Sizes that the graph works out at every call, although they cannot change."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import numpy as np

from slowpath.graph.dimensions import Dimensions, Unknown, dimensions_of, product, quotient
from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.view import Array, Graph, Op, Tensor, downstream
from slowpath.passes.base import Match
from slowpath.passes.simplify.idle import RESHAPES
from slowpath.results.findings import Tradeoff

CHECKED_TYPES = ("float32", "int8", "uint8", "int32", "int64")


def certain_shapes(view: Graph) -> Iterator[Match]:
    """Those that hold however a caller resizes the inputs."""
    return _folded(view, dimensions_of(view), lambda graph: None)


def held_shapes(view: Graph) -> Iterator[Match]:
    """Those that hold at any batch, for a caller that holds the other sizes which the inputs declare."""
    return _folded(view, Dimensions(view, [*view.inputs.values()]), lambda graph: None)


def declared_shapes(view: Graph) -> Iterator[Match]:
    """Those that hold at the sizes that the inputs declare. Only the batch can then be resized."""
    inputs = [each for each in view.inputs.values() if any((each.shape or ())[1:])]
    measured = downstream((op.output for op in view.ops if op.operation == "shape"), lambda op, x: True)
    # Sizes that are worked out past the last layer cost next to nothing, as they do not split the delegate.
    if not view.capabilities.resizable or not any(op.is_heavy for each in measured for op in each.consumers):
        return

    @cache
    def hold(graph: MutableGraph) -> None:
        for tensor in inputs:
            graph.hold_sizes(graph.read(tensor))

    # To check other types, or more axes, would take a newer runtime.
    if inputs and all(each.dtype in CHECKED_TYPES and len(each.shape or ()) <= 4 for each in inputs):
        matches = _folded(view, Dimensions(view, inputs), hold)
        yield from (each for each in matches if each.op.ref[0] == inputs[0].ref[0] and _is_computed(each.op))


def lost_resizing(view: Graph) -> tuple[Tradeoff, ...]:
    """Where the outputs' sizes follow the inputs'. Of other models, only a run tells."""
    sizes = (dim for each in view.outputs.values() for dim in (dimensions_of(view).of(each) or ())[1:])
    follows = any(isinstance(each, Unknown) for each in sizes)
    return (Tradeoff("resizing", "only the batch of its inputs can then be resized"),) if follows else ()


def _is_computed(op: Op) -> bool:
    return op.operation != "reshape" or not op.inputs[1].read


def _folded(view: Graph, sizes: Dimensions, hold: Callable[[MutableGraph], None]) -> Iterator[Match]:
    measured: set[Tensor] = set()  # the tensors that follow from shapes
    has_frames = any(op.operation == "switch" for op in view.ops)

    def is_certain(tensor: Tensor) -> bool:
        return not any(isinstance(each, Unknown) for each in sizes.vector(tensor) or [Unknown(1, ())])

    def stored(op: Op, values: Array, graph: MutableGraph) -> Value:
        hold(graph)
        return graph.constant(values.tolist(), op.output.dtype)

    def reshaped(op: Op, x: Tensor, target: Sequence[int], graph: MutableGraph) -> Value:
        hold(graph)
        return graph.emit("reshape", [graph.read(x), graph.integers(target)], like=Value.like(op.output))

    for op in view.ops:
        if len(op.outputs) != 1 or op.is_guarded:
            continue
        y, values = op.output, sizes.values(op.output)
        if values is not None and (op.operation == "shape" or measured.intersection(op.inputs)):
            measured.add(y)
            is_last = not all(is_certain(each) for reader in y.consumers for each in reader.outputs)
            fits = is_certain(y) and all(abs(each) < 2**31 for each in values.flat)
            # In a TensorFlow 1 loop or branch, a constant would leave its frame.
            if fits and is_last and not y.is_output and not has_frames:
                yield Match(op, [partial(stored, op, values)])
        elif op.operation == "reshape" and len(op.inputs) == 2 and (target := _target(op, sizes)):
            x = op.inputs[0]
            while (inner := x.made_by(*RESHAPES, alone=True)) and _never_fails(inner, sizes):
                x = inner.inputs[0]
            is_computed = op.inputs[1] in measured and not is_certain(op.inputs[1])
            if (is_computed or x is not op.inputs[0]) and x.quantization == y.quantization:
                yield Match(op, [partial(reshaped, op, x, target)])


def _target(op: Op, sizes: Dimensions) -> list[int] | None:
    """Stored sizes that give the same result, and refuse the same inputs."""
    asked, dims = sizes.vector(op.inputs[1]), sizes.of(op.output)
    if not asked or not dims or 0 in asked:
        return None
    if not any(isinstance(each, Unknown) for each in asked):
        return np.array(asked).tolist()  # type: ignore[no-any-return]
    target = [-1 if isinstance(each, Unknown) else each for each in dims]
    return target if target.count(-1) <= 1 and _never_fails(op, sizes) else None


def _never_fails(op: Op, sizes: Dimensions) -> bool:
    """A reshape that may is a check of sizes, which a -1 in its place would not make."""
    before, after = sizes.of(op.inputs[0]), sizes.of(op.output)
    is_sure = before is not None and after is not None and quotient(product(before), product(after)) == 1
    return op.operation == "expand_dims" or is_sure
