"""MIRROR_PAD as slices of the edges and a concatenation. Its own kernel divides for every value and axis."""

from __future__ import annotations

from functools import partial

from slowpath.graph.mutable import Lowering, MutableGraph, Value
from slowpath.graph.view import Op, Pair
from slowpath.passes.lowering.copying import MOST_PARTS, cut, item, joined, moving, resized, split

REFLECT = 0  # the other mode, SYMMETRIC, repeats the edge itself
WIDEST_SLICED = 8  # a wider margin is one backward slice, which XNNPACK leaves to the built-in kernel
MOST_SLICES = 32  # in a margin


def _forms(op: Op) -> list[Lowering]:
    amounts = op.inputs[-1].integers or []
    shape = op.inputs[0].shape or (None,) * (len(amounts) // 2)
    if not shape or len(amounts) != 2 * len(shape) or min(amounts) < 0:
        return []
    pads, skip = list(zip(amounts[::2], amounts[1::2], strict=True)), op.options.get("mode", 0) == REFLECT
    if any(size and max(pad) + skip > size for size, pad in zip(shape, pads, strict=True) if any(pad)):
        return []
    forms = (_lower, _in_slices) if max(amounts) <= MOST_SLICES else (_lower,)
    return [partial(each, op, pads, int(skip)) for each in forms]


mirror_pad = moving("mirror_pad")(_forms)
mirror_pad_of_any_size = moving("mirror_pad", at_any_size=True)(_forms)


def _lower(op: Op, pads: list[Pair], skip: int, graph: MutableGraph) -> Value:
    """An input that is resized to less than its margin has to stay an error, and slices raise none."""
    x = graph.read(op.inputs[0], op.inputs[0].shape or (None,) * len(pads))
    wide = {axis: max(pad) + skip for axis, pad in enumerate(pads) if max(pad) > WIDEST_SLICED}
    _hold_at_least(graph, x, wide)
    for axis, (front, back) in reversed(list(enumerate(pads))):
        if axis in wide:
            before = _backwards(graph, x, axis, front - 1 + skip, front)
            after = _backwards(graph, x, axis, -1 - skip, back)
        else:
            before = _edge(graph, x, axis, skip, front, is_checked=front >= back)[::-1]
            after = _edge(graph, x, axis, skip, back, is_checked=front < back, is_back=True)
        x = joined(graph, [*before, x, *after], axis)
    return x


def _in_slices(op: Op, pads: list[Pair], skip: int, graph: MutableGraph) -> Value:
    """For a GPU. No delegate takes a backward slice, and OpenGL has no SPLIT."""
    x = graph.read(op.inputs[0], op.inputs[0].shape or (None,) * len(pads))
    _hold_at_least(graph, x, {axis: max(pad) + skip for axis, pad in enumerate(pads) if any(pad)})
    for axis, (front, back) in reversed(list(enumerate(pads))):
        before = _edge(graph, x, axis, skip, front, is_checked=False)[::-1]
        x = joined(graph, [*before, x, *_edge(graph, x, axis, skip, back, False, is_back=True)], axis)
    return x


def _hold_at_least(graph: MutableGraph, x: Value, sizes: dict[int, int]) -> None:
    if sizes:
        corner = cut(graph, x, {axis: (size - 1, size) for axis, size in sizes.items()})
        held = tuple(1 if at in sizes else None for at in range(len(x.shape)))
        graph.hold_sizes(corner.with_shape(held), -1)


def _edge(
    graph: MutableGraph, x: Value, axis: int, skip: int, length: int, is_checked: bool, is_back: bool = False
) -> list[Value]:
    """A margin's positions, from the edge inwards. Of overlapping splits, one fails if `x` has too few."""
    if not is_checked or not length:
        return [item(graph, x, axis, ~at if is_back else at) for at in range(skip, skip + length)]
    items: list[Value] = []
    while len(items) < skip + length:
        begin = max(len(items) - 1, 0)
        end = min(begin + MOST_PARTS, skip + length)
        strip = cut(graph, x, {axis: (-end, -begin or None) if is_back else (begin, end)})
        items[begin:] = split(graph, strip, axis, end - begin)[:: -1 if is_back else 1]
    return items[skip:]


def _backwards(graph: MutableGraph, x: Value, axis: int, first: int, length: int) -> list[Value]:
    end = None if first - length == -1 else first - length
    return [graph.window(x, {axis: (first, end, -1)}, resized(x.shape, axis, length))] if length else []
