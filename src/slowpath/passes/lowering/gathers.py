"""GATHER_ND copies each value by itself. Where its indices have a structure, whole rows can be copied."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import prod

import numpy as np

from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.view import Array, Graph, Op, Tensor, region
from slowpath.passes.base import Match
from slowpath.passes.lowering.indices import MOST_ITEMS, Column, Computed, Items, Tracer, held

SHORTEST_ROW = 3  # shorter ones do not pay for the transposes
HIGHEST_RANK = 4  # past it, STRIDED_SLICE and TRANSPOSE need a newer runtime than GATHER_ND does


@dataclass(frozen=True)
class Rows:
    """The indices are [outer, channels, inner]. They count along `axis`, and the other `columns` repeat."""

    axis: int
    sizes: tuple[int, int, int]
    columns: list[Column]


def gather_whole_rows(view: Graph) -> Iterator[Match]:
    tracer, channels_last = (
        Tracer(),
        cache(_channels_last),
    )  # the four corners of a bilinear sample share one copy
    for op in filter(_is_plain, view.ops):
        data, indices = op.inputs
        shape, depth = data.fixed_shape or (), (indices.fixed_shape or ())[-1]
        places = np.arange(prod(indices.fixed_shape or ()), dtype=np.int32).reshape(-1, depth).T
        stored = [tracer.stored(tracer.items(indices, each)) for each in places]
        known = [(each, size) for each, size in zip(stored, shape, strict=False) if each is not None]
        if any(each.min() < 0 or each.max() >= size for each, size in known):
            continue
        lists = _by_axis(np.array(stored)) if len(known) == depth else None
        rows = _rows(tracer, indices, places, stored) if depth == len(shape) > 1 else None
        lowerings = [partial(_axis_by_axis, op, lists)] if lists and _keeps_sizes_open(op, lists) else []
        lowerings += [partial(_by_rows, op, rows, tracer, channels_last)] if rows else []
        if lowerings:  # computed indices cannot be made up for a timing in isolation
            yield Match(region([op], op), lowerings, is_sure=len(known) < depth)
        if rows and (weighing := _with_shared_weights(op, rows, tracer)):
            yield weighing


def _with_shared_weights(gather: Op, rows: Rows, tracer: Tracer) -> Match | None:
    """PyTorch's grid_sample also works out each corner's weight once for every channel."""
    op, shape, (outer, channels, inner) = (
        gather.output.only_reader,
        gather.output.fixed_shape or (),
        rows.sizes,
    )
    if not op or op.operation != "mul" or op.dtype != "float32":
        return None
    weights = op.inputs[op.inputs[0] is gather.output]
    axis = next((at for at, size in enumerate(shape) if (prod(shape[:at]), size) == (outer, channels)), None)
    if axis is None or weights.shape != shape or not weights.producer:
        return None
    column = tracer.shared(tracer.items(weights, np.arange(prod(shape), dtype=np.int32).reshape(rows.sizes)))

    def lower(graph: MutableGraph) -> Value:
        narrow = graph.reshape(
            tracer.written(graph, column, outer * inner), (*shape[:axis], 1, *shape[axis + 1 :])
        )
        return graph.copy(op, [graph.read(gather.output), narrow])[0]

    return (
        Match(region([weights.producer, op], op), [lower], is_sure=True)
        if isinstance(column, Computed)
        else None
    )


def _is_plain(op: Op) -> bool:
    if op.operation != "gather_nd" or op.dtype not in ("float32", "int8", "uint8"):
        return False
    data, indices = (each.fixed_shape for each in op.inputs)
    if not data or not indices or not op.output.fixed_shape or op.inputs[1].dtype == "int16":
        return False
    fits = indices[-1] <= len(data) <= HIGHEST_RANK and 0 < prod(indices) <= MOST_ITEMS
    return fits and op.inputs[0].quantization == op.output.quantization


def _rows(tracer: Tracer, indices: Tensor, places: Array, stored: Sequence[Array | None]) -> Rows | None:
    counting = {at: sizes for at, each in enumerate(stored) if each is not None and (sizes := _counts(each))}
    for axis in sorted(counting, key=lambda at: (-counting[at][1], -at)):
        found = [
            tracer.shared(tracer.items(indices, each.reshape(counting[axis])))
            for at, each in enumerate(places)
            if at != axis
        ]
        if len(columns := [each for each in found if each is not None]) == len(found):
            return Rows(axis, counting[axis], columns)
    return None


def _counts(column: Array) -> tuple[int, int, int] | None:
    """The shape in which the column is 0, 1, 2 and so on along the middle axis."""
    channels, inner = int(column.max()) + 1, int(np.argmax(column > 0))
    if channels < SHORTEST_ROW or not inner or len(column) % (channels * inner):
        return None
    block = column.reshape(-1, channels, inner)
    return (len(block), channels, inner) if (block == np.arange(channels)[:, None]).all() else None


def _slice(graph: MutableGraph, x: Value, spans: dict[int, tuple[int, int]]) -> Value:
    """By a start and a length. Of a tensor that is resized too small it gives less, and no error."""
    shape = tuple(spans[axis][1] if axis in spans else size for axis, size in enumerate(x.shape))
    return graph.window(x, {axis: (at, at + size, 1) for axis, (at, size) in spans.items()}, shape)


def _channels_last(graph: MutableGraph, data: Tensor, axis: int, channels: int) -> Value:
    x = _slice(graph, graph.read(data), {axis: (0, channels)})
    return graph.transpose(x, [*(at for at in range(len(x.shape)) if at != axis), axis])


def _by_rows(
    op: Op, rows: Rows, tracer: Tracer, channels_last: Callable[..., Value], graph: MutableGraph
) -> Value:
    """It stays a GATHER_ND, so that an index out of range on any axis stays an error."""
    (outer, channels, inner), columns = rows.sizes, rows.columns
    if source := _source_of_all(columns):
        indices = graph.reshape(held(graph, source), (outer * inner, len(columns)))
    else:
        indices = graph.concat([tracer.written(graph, each, outer * inner) for each in columns], 1)
    x = channels_last(graph, op.inputs[0], rows.axis, channels)
    [y] = graph.copy(op, [x, indices], [Value.like(op.output).with_shape((outer * inner, channels))])
    if inner > 1:
        y = graph.transpose(graph.reshape(y, (outer, inner, channels)), [0, 2, 1])
    return graph.reshape(y, op.output.shape or ())


def _source_of_all(columns: Sequence[Column]) -> Tensor | None:
    """The tensor that is just these columns, side by side."""
    items = [each for each in columns if isinstance(each, Items)]
    if len(items) < len(columns) or len({each.tensor for each in items}) > 1:
        return None
    source, positions = items[0].tensor, np.stack([each.positions for each in items], -1).ravel()
    return source if np.array_equal(positions, np.arange(prod(source.fixed_shape or ()))) else None


def _by_axis(columns: Array) -> list[Array] | None:
    """A list of positions for each axis, if the indices are all their combinations, in order."""
    if len(columns) == 1:
        return [columns[0]]
    last, others = columns[-1], columns[:-1]
    run = int(np.gcd.reduce([len(last), *(np.flatnonzero(np.diff(others).any(0)) + 1)]))
    lengths = (each for each in range(1, run + 1) if not run % each)
    period = next((each for each in lengths if np.array_equal(last[each:], last[:-each])), None)
    lists = _by_axis(others[:, ::period]) if period else None
    return lists and [*lists, last[:period]]


def _keeps_sizes_open(op: Op, lists: Sequence[Array]) -> bool:
    """A reshape can leave one size to the runtime, and callers may resize the axes that have no index."""
    shape, whole = op.output.shape or (), len(op.inputs[0].shape or ()) - len(lists)
    is_same_gather = len(lists) == 1 and (whole > 1 or not _is_run(lists[0]))
    return not is_same_gather and (whole < 2 or shape[:-whole] == tuple(map(len, lists)))


def _is_run(positions: Array) -> bool:
    return bool((np.diff(positions) == 1).all())


def _axis_by_axis(op: Op, lists: Sequence[Array], graph: MutableGraph) -> Value:
    x, shape = graph.read(op.inputs[0]), op.output.fixed_shape or ()
    whole = len(x.shape) - len(lists)
    runs = {axis: (int(each[0]), len(each)) for axis, each in enumerate(lists) if whole < 2 and _is_run(each)}
    x = _slice(graph, x, runs) if runs else x
    # The last axes have the shortest copies, so they go while the tensor is smallest.
    rest = {*range(len(lists))} - {*runs}
    for axis in sorted(rest, key=lambda at: (len(lists[at]) > (x.shape[at] or 0), -at)):
        x = graph.take(x, lists[axis].tolist(), axis)
    if not whole:
        return graph.reshape(x, shape)  # which also fails if a slice came out short
    if runs:
        graph.hold_sizes(x, len(lists))
    return x if x.shape == shape else graph.reshape(x, shape, graph.integers([*shape[:-1], -1]))
