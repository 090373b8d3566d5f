"""Which axis is which, on the way to a convolution and from it.

An axis is named N, H, W or C, as in the convolution. One without a name has size 1, and so has a name that no
axis bears.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from slowpath.graph.moves import axis_of, index_of
from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.view import Op, Shape

Axes = tuple[str | None, ...]
Sources = list[int | None]  # for each axis of an op's output, the input's axis; None for a new one
NHWC: Axes = tuple("NHWC")
RANKS = range(1, 7)


@dataclass(frozen=True)
class Selection:
    """What a slice does: it takes one position from each axis in `picks`, and all of the others."""

    sources: Sources
    picks: dict[int, int]


def axes_after(op: Op, axes: Axes) -> Axes | None:
    """None unless the op only reorders the axes, or adds or removes some of size 1."""
    sources = _sources(op, len(axes), [at for at, name in enumerate(axes) if name is None])
    return None if sources is None else tuple(None if at is None else axes[at] for at in sources)


def axes_before(op: Op, axes: Axes) -> Axes | None:
    for rank in RANKS:
        if (sources := _sources(op, rank, ())) is not None and len(sources) == len(axes):
            return named_by(sources, axes, rank)
    return None


def named_by(sources: Sources, axes: Axes, rank: int) -> Axes:
    names = dict(zip(sources, axes, strict=True))
    return tuple(names.get(at) for at in range(rank))


def _sources(op: Op, rank: int, units: Collection[int]) -> Sources | None:
    name = op.operation
    shape = op.inputs[0].shape if op.inputs else None
    if not op.inputs or (shape is not None and len(shape) != rank):
        return None
    every: Sources = [*range(rank)]
    if name == "identity":
        return every
    if name == "transpose":
        order = op.inputs[1].integers or []
        return [*order] if sorted(order) == every else None
    if name == "expand_dims" and (axis := axis_of(op)) is not None:
        axis %= rank + 1
        return [*every[:axis], None, *every[axis:]]
    if name == "squeeze" and (squeezed := op.options.get("squeeze_dims")):
        return [at for at in range(rank) if at not in squeezed and at - rank not in squeezed]
    if name in ("reshape", "squeeze"):
        return _reshaped(shape, op.outputs[0].shape)
    selection = selection_of(op, rank, units)
    return selection.sources if selection and not selection.picks else None


def _reshaped(before: Shape | None, after: Shape | None) -> Sources | None:
    """The number of items settles one dynamic dimension. Of two, a reshape could move items between them."""
    if before is None or after is None or before.count(None) > 1:
        return None
    kept = [at for at, size in enumerate(before) if size != 1]
    if [before[at] for at in kept] != [size for size in after if size != 1]:
        return None
    remaining = iter(kept)
    return [None if size == 1 else next(remaining) for size in after]


def selection_of(op: Op, rank: int, units: Collection[int] = ()) -> Selection | None:
    """`units` are axes of the input that are known to have size 1."""
    index = index_of(op) if op.operation in ("slice", "strided_slice") else None
    if index is None:
        return None
    shape = op.inputs[0].shape
    items: list[Any] = [*index] if ... in index else [*index, ...]
    spare, gap = rank - sum(item is not None and item is not ... for item in items), items.index(...)
    if spare < 0 or items.count(...) > 1 or (shape is not None and len(shape) != rank):
        return None
    items[gap : gap + 1] = [slice(None)] * spare
    found, axes = Selection([], {}), iter(range(rank))
    for item in items:
        axis = None if item is None else next(axes)
        if not isinstance(item, int):
            found.sources.append(axis)
        if axis is None:
            continue
        size = 1 if axis in units else shape[axis] if shape else None
        part = slice(item, item + 1 or None) if isinstance(item, int) else item
        if size is None and (part.start or 0, part.stop, part.step or 1) == (0, None, 1):
            continue
        if size is None and (part.stop is None or min(part.start or 0, part.stop, part.step or 1) < 0):
            return None
        taken = range(part.stop if size is None else size)[part]
        if size is not None and taken == range(size):
            continue
        if len(taken) != 1:
            return None
        found.picks[axis] = taken[0]
    return found


def hold_axes(graph: MutableGraph, x: Value, axes: Axes) -> None:
    """Leaves one size to the caller: a dynamic one, or else the batch."""
    graph.hold_sizes(x, x.shape.index(None) if None in x.shape else _batch_axis(axes))


def _batch_axis(axes: Axes) -> int:
    """A batch of 1 loses its name in a reshape. -1 if there is none."""
    return axes.index("N") if "N" in axes else 0 if axes[0] is None else -1


def rearranged(graph: MutableGraph, x: Value, axes: Axes, wanted: Axes, holds: bool = False) -> Value:
    """`x`, whose axes are `axes`, with the `wanted` ones. Those that go have size 1.

    Where callers can resize, the result follows them. With `holds` it takes only another batch, by a reshape.
    """
    kept = [name for name in axes if name and name in wanted]
    order = [kept.index(name) for name in wanted if name in kept]
    if order != sorted(order):
        if sorted(map(str, axes)) == sorted(map(str, wanted)) and len(set(axes)) == len(axes):
            return graph.transpose(x, [axes.index(name) for name in wanted])
        x = graph.transpose(rearranged(graph, x, axes, tuple(kept), holds), order)
        axes = tuple(kept[at] for at in order)
    if axes == wanted:
        return x
    shape = tuple(x.shape[axes.index(name)] if name in kept else 1 for name in wanted)
    if shape.count(None) <= 1 and not graph.capabilities.resizable:
        return x if shape == x.shape else graph.reshape(x, shape)
    if shape.count(None) <= 1 and holds:
        has_free_batch = None not in shape and _batch_axis(wanted) == 0
        return graph.reshape_batch(x, *shape) if has_free_batch else graph.reshape(x, shape)
    if gone := [at for at, name in enumerate(axes) if name not in kept]:
        x = graph.emit(
            "squeeze",
            [x],
            tuple(x.shape[at] for at, name in enumerate(axes) if name in kept),
            squeeze_dims=gone,
        )
    for at, name in enumerate(wanted):
        if name not in kept:
            x = graph.emit("expand_dims", [x, graph.integers(at)], (*x.shape[:at], 1, *x.shape[at:]))
    return x
