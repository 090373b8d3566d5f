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
    """What tf.repeat tiled to make it, along which axis, and itself."""
    merge = wide.made_by("reshape")
    if not merge or not (tile := merge.inputs[0].made_by("tile", "broadcast_to")):
        return None
    before, after = tile.inputs[0].shape or (), tile.output.shape or ()
    for axis in (1, 2) if len(before) == len(after) == 5 else ():
        start, groups, times, rest = after[:axis], after[axis], after[axis + 1], after[axis + 2 :]
        is_tiled = before == (*start, groups, 1, *rest)
        if groups and times and is_tiled and wide.shape == (*start, groups * times, *rest):
            return tile.inputs[0], axis, wide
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
    if own[1:axis] + own[axis + 2 :] != repeated[1:axis] + repeated[axis + 1 :]:
        graph.hold_sizes(shared)  # the reshape counted on them
    kept = measured(shared, source)
    shared = reshaped(graph, shared, kept[: axis + 1] + kept[axis + 2 :])
    groups, heads = shared.shape[axis] or 1, x.shape[1] or 1
    batch, _, rows, depth = measured(x, op.inputs[0])
    stacked = reshaped(graph, x, [batch, groups, rows * (heads // groups), depth], inferred=2)
    like = Value.like(op.output)
    inputs = [stacked, graph.transpose(shared, order)]
    [y] = graph.copy(op, inputs, [like.with_shape((*stacked.shape[:3], like.shape[3]))])
    return reshaped(graph, y, [batch, heads, rows, measured(y, op.output)[3]])
