"""Transposes, pads, reversals and repeats of any rank."""

from __future__ import annotations

from functools import reduce

from slowpath.graph.mutable import Lowering, MutableGraph, Value
from slowpath.graph.view import Op, Pair
from slowpath.passes.gpu.table import HIGHEST_RANK
from slowpath.passes.lowering.miscomputed import wrong_alone
from slowpath.passes.lowering.sized.matching import rank, sized, sizes
from slowpath.passes.lowering.sized.moving import (
    flipped,
    padded,
    permuted,
    reshaped,
    spread,
    tiled,
    with_ones,
)


@sized("transpose")
def transpose(op: Op) -> Lowering | None:
    x, given = op.inputs[0], op.inputs[1].integers
    if not given or (1 < rank(x) <= HIGHEST_RANK and min(given) >= 0):
        return None

    def lower(graph: MutableGraph) -> Value:
        y = permuted(graph, graph.read(x), [axis % rank(x) for axis in given])
        return graph.reshape(y, y.shape) if y.origin is x else y  # an output needs an op that writes it

    return lower


def pairs_of(amounts: list[int]) -> list[Pair]:
    return list(zip(amounts[::2], amounts[1::2], strict=True))


@sized("pad", "padv2", "mirror_pad")
def pad(op: Op) -> Lowering | None:
    x, amounts = op.inputs[0], pairs_of(op.inputs[1].integers or [])
    if len(amounts) != rank(x) or min(map(min, amounts)) < 0:
        return None
    if rank(x) == HIGHEST_RANK and not wrong_alone(op) and x.dtype != "int32":
        return None
    if op.operation != "mirror_pad":
        return lambda graph: padded(graph, graph.read(x), amounts, [*map(graph.read, op.inputs[2:])])

    def mirrored(graph: MutableGraph) -> Value:
        longer = graph.integers([(0, 0)] * (HIGHEST_RANK - rank(x)) + amounts)
        inputs = [reshaped(graph, graph.read(x), with_ones(sizes(x))), longer]
        [y] = graph.copy(op, inputs, [Value.like(op.output).with_shape(with_ones(sizes(op.output)))])
        return reshaped(graph, y, sizes(op.output))

    return mirrored if rank(x) < HIGHEST_RANK and not op.options.get("mode") else None


@sized("reverse_v2")
def reverse(op: Op) -> Lowering | None:
    x, axes = op.inputs[0], op.inputs[1].integers
    if not axes or x.dtype == "int64":
        return None
    return lambda graph: reduce(lambda y, axis: flipped(graph, y, axis % rank(x)), axes, graph.read(x))


@sized("tile")
def tile(op: Op) -> Lowering | None:
    x, times = op.inputs[0], op.inputs[1].integers
    if not times or len(times) != rank(x) or not (rank(x) > HIGHEST_RANK or x.dtype == "bool"):
        return None
    return lambda graph: tiled(graph, graph.read(x), times)


@sized("broadcast_to", "fill")
def broadcast_as_tile(op: Op) -> Lowering | None:
    x = op.inputs[op.operation == "fill"]
    if x.is_constant or x.dtype == "int64" or x.quantization != op.output.quantization:
        return None
    return lambda graph: spread(graph, graph.read(x), sizes(op.output))
