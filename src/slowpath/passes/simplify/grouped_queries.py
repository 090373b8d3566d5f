"""Grouped-query attention without a copy of the keys and values for each head."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from slowpath.graph.dimensions import Dimensions, dimensions_of
from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.sizes import Size, reshaped, sizes_of
from slowpath.graph.view import Graph, Op, Tensor
from slowpath.passes.base import Match
from slowpath.passes.simplify.idle import RESHAPES


def group_the_queries(view: Graph) -> Iterator[Match]:
    """The heads that share a matrix become further rows of one product with it."""
    for op in view.ops:
        if (
            op.operation != "batch_matmul"
            or op.dtype != "float32"
            or op.is_guarded
            or op.options.get("adj_x")
        ):
            continue
        x, other = op.inputs
        moved = other.made_by("transpose")
        order = (moved.inputs[1].integers or []) if moved else [0, 1, 2, 3]
        found = _repeated(moved.inputs[0] if moved else other)
        if not found or sorted(order) != [0, 1, 2, 3] or order[1] != found[1] or other.dtype != "float32":
            continue
        shapes = [each.shape or () for each in (x, other, op.output)]
        if all(len(each) == 4 and each[:2] == shapes[0][:2] for each in shapes):
            yield Match(op, [partial(_grouped, op, *found, order, dimensions_of(view))])


def _repeated(wide: Tensor) -> tuple[Tensor, int, Tensor] | None:
    """What tf.repeat made it of, along which axis, and itself."""
    merge = wide.made_by("reshape")
    tile = merge and merge.inputs[0].made_by("tile", "broadcast_to")
    expand = tile and tile.inputs[0].made_by(*RESHAPES)
    if not (tile and expand) or len(shape := expand.inputs[0].shape or ()) != 4:
        return None
    before, after = tile.inputs[0].shape or (), tile.output.shape or ()
    for axis in (1, 2):
        start, groups, rest = shape[:axis], shape[axis], shape[axis + 1 :]
        times = after[axis + 1] if len(after) == 5 else None
        if (
            groups
            and times
            and before == (*start, groups, 1, *rest)
            and after == (*start, groups, times, *rest)
        ):
            return (expand.inputs[0], axis, wide) if wide.shape == (*start, groups * times, *rest) else None
    return None


def _grouped(
    op: Op, source: Tensor, axis: int, wide: Tensor, order: list[int], sizes: Dimensions, graph: MutableGraph
) -> Value:
    def measured(value: Value, tensor: Tensor) -> list[Size]:
        dims = zip(sizes_of(graph, value), sizes.of(tensor) or (), strict=True)
        return [
            each if isinstance(dim, int) else replace(each, known=None, usual=each.known)
            for each, dim in dims
        ]

    x, shared = graph.read(op.inputs[0]), graph.read(source)
    own, repeated = sizes.of(source) or (), sizes.of(wide) or ()
    if own[1:axis] + own[axis + 1 :] != repeated[1:axis] + repeated[axis + 1 :]:
        graph.hold_sizes(shared)  # the reshape counted on them
    groups, heads = shared.shape[axis] or 1, x.shape[1] or 1
    batch, _, rows, depth = measured(x, op.inputs[0])
    stacked = reshaped(graph, x, [batch, groups, rows * (heads // groups), depth], inferred=2)
    like = Value.like(op.output)
    inputs = [stacked, graph.transpose(shared, order)]
    [y] = graph.copy(op, inputs, [like.with_shape((*stacked.shape[:3], like.shape[3]))])
    return reshaped(graph, y, [batch, heads, rows, measured(y, op.output)[3]])
