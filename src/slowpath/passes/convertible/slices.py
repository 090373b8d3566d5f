"""Slices that add axes, as in mask[..., None]. The LiteRT converter takes those only at fixed shapes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.view import Graph, Op
from slowpath.passes.base import Match


def new_axes(view: Graph) -> Iterator[Match]:
    for op in view.ops:
        is_blocked = op.operation == "strided_slice" and op.options.get("new_axis_mask")
        if is_blocked and not _is_fixed(op) and (strides := op.inputs[3].integers):
            yield Match(op, [partial(_expanded_first, op, strides)])


def _is_fixed(op: Op) -> bool:
    return op.inputs[0].fixed_shape is not None and all(each.integers for each in op.inputs[1:])


def _expanded_first(op: Op, strides: list[int], graph: MutableGraph) -> Value:
    """Each new axis is added beforehand, and then taken whole. No rank need be known."""
    ellipsis, begin, end, shrunk, new = (
        op.options.get(f"{name}_mask", 0) for name in ("ellipsis", "begin", "end", "shrink_axis", "new_axis")
    )
    new &= ~ellipsis
    shrunk &= ~new & ~ellipsis
    places = range(len(strides))
    dots = next((at for at in places if ellipsis >> at & 1), len(strides))
    # Those past the ellipsis count from the back, so they are added from the back.
    axes = [at for at in places[:dots] if new >> at & 1]
    axes += [at - len(strides) for at in reversed(places[dots:]) if new >> at & 1]

    x = graph.read(op.inputs[0])
    x = replace(x, dtype=op.dtype or x.dtype, has_rank=False)
    for axis in axes:
        x = graph.emit("expand_dims", [x, graph.integers(axis)])
    whole = begin & end & ~shrunk
    if all((new | ellipsis) >> at & 1 or (whole >> at & 1 and strides[at] == 1) for at in places):
        return x
    masks = {"begin_mask": begin | new, "end_mask": end | new, "shrink_axis_mask": shrunk, "new_axis_mask": 0}
    return graph.copy(op, [x, *map(graph.read, op.inputs[1:])], (), **masks)[0]
