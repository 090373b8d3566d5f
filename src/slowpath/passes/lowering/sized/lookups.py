"""Gathers of every kind as a GATHER with one list of int32 positions."""

from __future__ import annotations

from math import prod

import numpy as np

from slowpath.graph.mutable import Lowering, MutableGraph, Value
from slowpath.graph.shapes import Sizes
from slowpath.graph.view import Op, Tensor
from slowpath.passes.gpu.table import HIGHEST_RANK
from slowpath.passes.lowering.copying import resized
from slowpath.passes.lowering.sized.matching import rank, sized, sizes
from slowpath.passes.lowering.sized.moving import around, reshaped, sliced

MOST_ROWS = 2**27  # so that no position overflows, even one that is made to lie outside


def _table(graph: MutableGraph, table: Tensor, shape: Sizes) -> Value:
    """A GPU delegate gathers from no float16 weights."""
    if table.packed.dtype == "float16" and table.values is not None:
        return graph.constant(table.values.reshape(shape))
    return reshaped(graph, graph.read(table), shape)


def _gathered(graph: MutableGraph, x: Value, axis: int, positions: Value) -> Value:
    return graph.emit("gather", [x, positions], resized(x.shape, axis, positions.shape[0]), axis=axis)


@sized("gather", open_sizes=1)
def gather_by_one_list(op: Op) -> Lowering | None:
    table, indices = op.inputs
    is_plain = rank(indices) == 1 and rank(table) <= HIGHEST_RANK and table.packed.dtype != "float16"
    if is_plain or op.options.get("batch_dims") or indices.dtype != "int32" or not table.fixed_shape:
        return None
    axis, stored = op.options.get("axis", 0) % rank(table), indices.integers
    if stored is not None and not 0 <= min(stored) <= max(stored) < sizes(table)[axis]:
        return None

    def lower(graph: MutableGraph) -> Value:
        if stored and stored == [*(run := range(stored[0], stored[-1] + 1))]:
            return reshaped(graph, sliced(graph, graph.read(table), {axis: run}), sizes(op.output))
        shape, at = around(sizes(table), axis)
        positions = reshaped(graph, graph.read(indices), (prod(sizes(indices)) or None,))
        return reshaped(
            graph, _gathered(graph, _table(graph, table, shape), at, positions), op.output.shape or ()
        )

    return lower


@sized("gather")
def gather_in_batches(op: Op) -> Lowering | None:
    """Each batch has its own rows of one table."""
    (table, indices), given = op.inputs, op.options.get("batch_dims", 0)
    if not given or indices.dtype != "int32" or prod(shape := sizes(table)) > MOST_ROWS:
        return None
    axis, leading = op.options.get("axis", 0) % len(shape), given + rank(indices) * (given < 0)
    batches, between, length = prod(shape[:leading]), prod(shape[leading:axis]), shape[axis]

    def lower(graph: MutableGraph) -> Value:
        x = reshaped(graph, graph.read(indices), (1, batches, 1, prod(sizes(indices)) // batches))
        rows = batches * between * length
        firsts = graph.integers(np.arange(0, rows, length).reshape(1, batches, between, 1))
        places = _apply(graph, "add", _inside_or_far_out(graph, x, (length,), rows), firsts)
        return _rows(graph, op, rows, places)

    return lower


@sized("gather_nd")
def gather_by_flat_position(op: Op) -> Lowering | None:
    table, indices = op.inputs
    limits = sizes(table)[: sizes(indices)[-1]]
    if indices.dtype != "int32" or not limits or len(limits) * prod(limits) > MOST_ROWS:
        return None
    if (stored := indices.values) is not None:
        flat = np.ravel_multi_index(tuple(stored.reshape(-1, len(limits)).T), limits)
        return lambda graph: _rows(graph, op, prod(limits), graph.integers(flat))

    def lower(graph: MutableGraph) -> Value:
        x = reshaped(graph, graph.read(indices), (1, 1, prod(sizes(indices)[:-1]), len(limits)))
        if len(limits) > 1:
            steps = tuple(prod(limits[at + 1 :]) for at in range(len(limits)))
            terms = _inside_or_far_out(graph, x, limits, prod(limits), steps)
            x = graph.emit("sum", [terms, graph.integers([3])], (*x.shape[:3], 1), keep_dims=True)
        return _rows(graph, op, prod(limits), x)

    return lower


def _rows(graph: MutableGraph, op: Op, rows: int, places: Value) -> Value:
    x = _table(graph, op.inputs[0], (1, 1, rows, prod(sizes(op.inputs[0])) // rows))
    y = _gathered(graph, x, 2, reshaped(graph, places, (prod(sizes(places)),)))
    return reshaped(graph, y, sizes(op.output))


def _inside_or_far_out(graph: MutableGraph, x: Value, limits: Sizes, rows: int, steps: Sizes = (1,)) -> Value:
    """`x` times `steps`, or at least `rows` where it is out of range, so that this stays an error on a CPU.

    It is all in int32, which a GPU keeps exact even where it computes floats in 16 bits.
    """

    def row(numbers: Sizes) -> Value:
        return graph.integers(np.reshape(numbers, (1, 1, 1, -1)))

    near = _apply(graph, "minimum", _apply(graph, "maximum", x, graph.integers(-1)), row(limits))
    last = row(tuple(limit - 1 for limit in limits))
    inside = _apply(graph, "minimum", _apply(graph, "maximum", near, graph.integers(0)), last)
    past = _apply(graph, "sub", near, inside)
    far = _apply(graph, "mul", _apply(graph, "mul", past, past), graph.integers(rows))
    return _apply(graph, "add", _apply(graph, "mul", inside, row(steps)) if max(steps) > 1 else inside, far)


def _apply(graph: MutableGraph, operation: str, x: Value, y: Value) -> Value:
    return graph.emit(operation, [x, y], np.broadcast_shapes(sizes(x), sizes(y)))
