"""Where the items of an index tensor come from, traced back through the ops that spread and join them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import numpy as np

from slowpath.graph.moves import axis_of, views_of
from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.operations import BROADCASTING, UNARY
from slowpath.graph.view import Array, Op, Tensor

# Exporters spread the coordinates first, and then scale, clamp and wrap them.
ELEMENTWISE = {*BROADCASTING, *UNARY, "select"}
# What they leave of such work on constants.
ON_CONSTANTS: dict[str, Any] = {"add": np.add, "less": np.less, "select": np.where, "select_v2": np.where}
DEEPEST, MOST_ITEMS = 64, 2**25


@dataclass(frozen=True, eq=False)
class Items:
    """Those of a tensor at some flat positions."""

    tensor: Tensor
    positions: Array


@dataclass(frozen=True, eq=False)
class Computed:
    op: Op
    operands: list[Column]


@dataclass(frozen=True, eq=False)
class Stored:
    values: Array


Column = Stored | Items | Computed


class Tracer:
    """Gives the same object for the same question, so that what several columns share is written once."""

    def __init__(self) -> None:
        self._positions: dict[tuple[tuple[int, ...], int], Array] = {}
        self._items: dict[tuple[Tensor, int], Items] = {}
        self._stored: dict[Items, Array | None] = {}
        self._shared: dict[Items, Column | None] = {}
        self.written = cache(self._written)

    def items(self, tensor: Tensor, positions: Array) -> Items:
        key = positions.shape, hash(positions.tobytes())
        return self._same_places(tensor, self._positions.setdefault(key, positions))

    def _same_places(self, tensor: Tensor, positions: Array) -> Items:
        return self._items.setdefault((tensor, id(positions)), Items(tensor, positions))

    def stored(self, items: Items, depth: int = 0) -> Array | None:
        """The items, if they follow from constants."""
        if (values := _values(items.tensor)) is not None:
            return np.asarray(values.reshape(-1)[items.positions])
        if items not in self._stored and depth < DEEPEST and (op := _maker(items.tensor)):
            self._stored[items] = None
            if source := self._before_move(op, items):
                self._stored[items] = self.stored(source, depth + 1)
            elif op.operation in ON_CONSTANTS and not op.activation:
                found = [self.stored(each, depth + 1) for each in self._operands(op, items)]
                if found and all(each is not None for each in found):
                    self._stored[items] = ON_CONSTANTS[op.operation](*found)
        return self._stored.get(items)

    def shared(self, items: Items, depth: int = 0) -> Column | None:
        """For positions [outer, channels, inner]: the column that all channels have, if there is one."""
        if items not in self._shared and depth < DEEPEST:
            self._shared[items] = self._find_shared(items, depth + 1)
        return self._shared.get(items)

    def _find_shared(self, items: Items, depth: int) -> Column | None:
        if (values := _values(items.tensor)) is not None:
            column = values.ravel() if values.size == 1 else _if_shared(values.reshape(-1)[items.positions])
            return None if column is None else Stored(column)
        if (positions := _if_shared(items.positions)) is not None:
            return Items(items.tensor, positions) if items.tensor.fixed_shape is not None else None
        if not (op := _maker(items.tensor)):
            return None
        if source := self._before_move(op, items):
            return self.shared(source, depth)
        found = [self.shared(each, depth) for each in self._operands(op, items)]
        operands = [each for each in found if each]
        return Computed(op, operands) if found and len(operands) == len(found) else None

    def _operands(self, op: Op, items: Items) -> list[Items]:
        """Empty unless the op is elementwise."""
        shape = op.output.fixed_shape or ()
        if op.operation not in ELEMENTWISE or any(each.quantization for each in (*op.inputs, op.output)):
            return []
        if op.operation == "select" and op.inputs[0].shape != shape:  # it then chooses rows
            return []
        try:
            return [
                self._same_places(each, items.positions)
                if each.shape == shape
                else self.items(each, np.broadcast_to(_numbered(each), shape).ravel()[items.positions])
                for each in op.inputs
            ]
        except ValueError:  # the declared shapes do not fit
            return []

    def _before_move(self, op: Op, items: Items) -> Items | None:
        try:
            moved = _moved(op)
        except ValueError:
            return None
        if moved is None or moved.shape != op.output.shape:
            return None
        positions = moved.reshape(-1)[items.positions]
        for source in op.inputs:
            size = prod(source.fixed_shape or ())
            if positions.max() < size:
                is_alike = source.quantization == op.output.quantization
                return self.items(source, positions) if is_alike and positions.min() >= 0 else None
            positions = positions - size
        return None

    def _written(self, graph: MutableGraph, column: Column, length: int) -> Value:
        """Of shape [length, 1]."""
        if isinstance(column, Stored):
            return graph.constant(np.broadcast_to(column.values[:, None], (length, 1)))
        if isinstance(column, Items):
            size = prod(column.tensor.fixed_shape or ())
            x = graph.reshape(held(graph, column.tensor), (size, 1))
            is_whole = np.array_equal(column.positions, np.arange(size))
            return x if is_whole else graph.take(x, column.positions.tolist())
        op, operands = column.op, column.operands
        broadcasts = op.operation != "select" and not all(isinstance(each, Stored) for each in operands)
        inputs = [
            self.written(graph, each, len(each.values) if broadcasts and isinstance(each, Stored) else length)
            for each in operands
        ]
        return graph.copy(op, inputs, [Value((length, 1), op.output.dtype)])[0]


def held(graph: MutableGraph, tensor: Tensor) -> Value:
    """A tensor whose items are found by their positions, so that it has to keep its shape."""
    x = graph.read(tensor)
    if graph.can_resize(tensor) and tensor.dtype != "bool" and not tensor.is_constant:
        graph.hold_sizes(x)
    return x


def _values(tensor: Tensor) -> Array | None:
    if tensor.dtype == "bool" and tensor.read and not tensor.is_opaque:
        return tensor.read().astype(bool)
    return None if tensor.quantization else tensor.values


def _maker(tensor: Tensor) -> Op | None:
    op = tensor.producer
    if not op or op.ref is None or len(op.outputs) != 1:
        return None
    shapes = [each.fixed_shape for each in (*op.inputs, tensor)]
    return op if all(each is not None and 0 < prod(each) <= MOST_ITEMS for each in shapes) else None


def _numbered(tensor: Tensor, start: int = 0) -> Array:
    shape = tensor.fixed_shape or ()
    return np.arange(start, start + prod(shape), dtype=np.int32).reshape(shape)


def _moved(op: Op) -> Array | None:
    """What an op makes of inputs whose items are numbered through. None unless it only moves them."""
    name, shape = op.operation, op.output.fixed_shape or ()
    if name in ("concat", "pack") and not op.activation:
        starts = np.cumsum([0, *(prod(each.fixed_shape or ()) for each in op.inputs)])
        parts = [_numbered(each, start) for each, start in zip(op.inputs, starts, strict=False)]
        return (np.stack if name == "pack" else np.concatenate)(parts, axis_of(op) or 0)
    if not op.inputs or any(each.integers is None for each in op.inputs[1:]):
        return None
    x = _numbered(op.inputs[0])
    if name == "reshape":
        return x.reshape(shape)
    if name == "broadcast_to":
        return np.broadcast_to(x, shape)
    if name == "tile":
        return np.tile(x, op.inputs[1].integers or ())
    return next(iter(views_of(op, x) or ()), None) if name != "split" else None


def _if_shared(array: Array) -> Array | None:
    return array[:, 0].ravel() if (array == array[:, :1]).all() else None
