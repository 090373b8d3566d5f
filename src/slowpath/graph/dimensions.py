"""What is certain of each tensor's sizes, whatever a caller feeds and however it resizes the inputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from slowpath.graph.moves import axis_of, data_of, index_of, views_of
from slowpath.graph.operations import BROADCASTING, POOLS, REDUCTIONS, RESIZES, UNARY
from slowpath.graph.view import Array, Graph, Op, Tensor

LONGEST_VECTOR = 16  # of integers that may be sizes
SAME_SIZES = UNARY | {"bias_add", "softmax", "log_softmax", "l2_normalization"}


@dataclass(frozen=True)
class Unknown:
    """A whole number times a product of sizes that only a run shows."""

    factor: int
    symbols: tuple[int, ...]

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, Unknown):
            return Unknown(self.factor * other.factor, tuple(sorted(self.symbols + other.symbols)))
        return Unknown(self.factor * other, self.symbols) if other else 0

    __rmul__ = __mul__


Dim = int | Unknown
Dims = tuple[Dim, ...]


def product(dims: Sequence[Dim]) -> Dim:
    return prod(dims)


def quotient(whole: Dim, part: Dim) -> Dim | None:
    """None unless it is a whole number at every size."""
    top, bottom = (each if isinstance(each, Unknown) else Unknown(each, ()) for each in (whole, part))
    if bottom.factor <= 0 or top.factor % bottom.factor or Counter(bottom.symbols) - Counter(top.symbols):
        return None
    left = tuple(sorted((Counter(top.symbols) - Counter(bottom.symbols)).elements()))
    return Unknown(top.factor // bottom.factor, left) if left else top.factor // bottom.factor


class Dimensions:
    """Equal dims are equal in every run that succeeds. Inputs that are `held` only change their batch."""

    def __init__(self, view: Graph, held: Sequence[Tensor] = ()) -> None:
        self._is_resizable, self._held = view.capabilities.resizable, set(held)
        self._dims: dict[Tensor, Dims | None] = {}
        self._values: dict[Tensor, Array] = {}
        self._symbols: dict[Hashable, Unknown] = {}
        for op in view.ops:
            if len(op.outputs) == 1 and op.inputs and op.operation and not op.output.is_opaque:
                try:
                    self._dims[op.output] = self._completed(op.output, self._inferred(op))
                    if op.output.dtype in ("int32", "int64") and (values := self._computed(op)) is not None:
                        self._values[op.output] = np.array(values, object)
                except (ValueError, IndexError, TypeError):  # an op that the runtime will refuse
                    continue

    def of(self, tensor: Tensor) -> Dims | None:
        if tensor not in self._dims:
            self._dims[tensor] = self._completed(tensor, None)
        return self._dims[tensor]

    def values(self, tensor: Tensor) -> Array | None:
        """The dims in a short integer tensor."""
        if tensor not in self._values and prod(tensor.fixed_shape or ()) <= LONGEST_VECTOR:
            is_stored = tensor.read and tensor.dtype in ("int32", "int64") and not tensor.quantization
            if is_stored and (stored := tensor.values) is not None:
                self._values[tensor] = np.array(stored.tolist(), object)
        return self._values.get(tensor)

    def vector(self, tensor: Tensor) -> list[Dim] | None:
        values = self.values(tensor)
        return None if values is None else values.ravel().tolist()

    def _symbol(self, *key: Hashable) -> Unknown:
        return self._symbols.setdefault(key, Unknown(1, (len(self._symbols),)))

    def _completed(self, tensor: Tensor, found: Sequence[Dim | None] | None) -> Dims | None:
        is_firm = not self._is_resizable or (tensor.read is not None and not tensor.is_opaque)
        declared = tensor.shape if tensor.shape or is_firm else None  # an old .tflite leaves shapes out
        if found is None and declared is None:
            return None
        dims: list[Dim | None] = [None] * len(declared or ()) if found is None else list(found)
        if (is_firm or tensor in self._held) and declared and len(declared) == len(dims):
            for axis in range(not is_firm, len(dims)):
                dims[axis] = dims[axis] if declared[axis] is None else declared[axis]
        return tuple(self._symbol(tensor, at) if dim is None else dim for at, dim in enumerate(dims))

    def _inferred(self, op: Op) -> Sequence[Dim | None] | None:
        name, x = op.operation, self.of(op.inputs[0])
        if name == "reshape":
            return self._reshaped(x, self.vector(op.inputs[1]))
        if x is None or name in SAME_SIZES:
            return x
        operands = [dims for each in op.inputs if (dims := self.of(each)) is not None]
        second = self.vector(op.inputs[1]) if len(op.inputs) > 1 else None
        if len(operands) < len(op.inputs):
            return None
        if name in BROADCASTING or name == "prelu":
            return self._broadcast(operands)
        if name in ("conv_2d", "depthwise_conv_2d", *POOLS) and self._is_resizable:
            channels = x[3] if name in POOLS else operands[1][0 if name == "conv_2d" else 3]
            keeps = op.options["padding"] == "SAME" and op.options["stride_h"] == op.options["stride_w"] == 1
            return x[0], *(x[at] if keeps else _as_declared(op, at, x[at]) for at in (1, 2)), channels
        if name == "fully_connected":
            units, depth = operands[1]
            return *(x[:-1] if op.options.get("keep_num_dims") else [quotient(product(x), depth)]), units
        if name == "batch_matmul":
            rows, columns = (
                x[-2 + bool(op.options.get("adj_x"))],
                operands[1][-1 - bool(op.options.get("adj_y"))],
            )
            return *self._broadcast([each[:-2] for each in operands]), rows, columns
        if name in ("concat", "pack") and (axis := axis_of(op)) is not None:
            return _joined(op, [each for each in operands if len(each) == len(x)], axis)
        if name in ("slice", "strided_slice"):
            return _sliced(x, index_of(op))
        return None if second is None else _arranged(op, x, second)

    def _reshaped(self, x: Dims | None, sizes: list[Dim] | None) -> Sequence[Dim | None] | None:
        if not sizes or 0 in sizes:
            return None
        rest = product([each for each in sizes if each != -1])
        left = x and (quotient(product(x), rest) or self._symbol(product(x), rest))
        return [(left or None) if each == -1 else each for each in sizes]

    def _broadcast(self, operands: Sequence[Dims]) -> Dims:
        def both(first: Dim, second: Dim) -> Dim:
            sizes = {first, second} - {1}
            if len(sizes) < 2:
                return next(iter(sizes), 1)
            return next((each for each in sizes if isinstance(each, int)), self._symbol(frozenset(sizes)))

        rank = max(map(len, operands))
        padded = [(1,) * (rank - len(each)) + each for each in operands]
        return tuple(reduce(both, sizes) for sizes in zip(*padded, strict=True))

    def _computed(self, op: Op) -> Any:
        name = op.operation
        if name == "shape":
            return self.of(op.inputs[0])
        values = [found for each in op.inputs if (found := self.values(each)) is not None]
        if len(values) < len(op.inputs) or op.activation:
            return None
        first = values[0]
        if name == "pack":
            return np.stack(values, axis_of(op) or 0)
        if name == "concat" and first.ndim == 1 and sum(each.size for each in values) <= LONGEST_VECTOR:
            return np.concatenate([each for each in values if each.ndim])
        if name == "gather" and first.ndim == 1 and np.all(values[1] >= 0):
            return first[values[1].astype(int)]
        if name == "reduce_prod" and first.ndim == values[1].size == 1:
            return first.prod(keepdims=bool(op.options.get("keep_dims")))
        if name == "mul":  # a negative product might be a reshape's -1
            is_negative = any(isinstance(n, int) and n < 0 for each in values for n in each.flat)
            return None if is_negative else first * values[1]
        if name == "reshape":
            return first.reshape(values[1].tolist())
        if name == "cast":  # a stored 64-bit number may not survive it
            return first if all(isinstance(n, Unknown) or abs(n) < 2**31 for n in first.flat) else None
        return next(iter(views_of(op, self._values[data_of(op)]) or ()), None)


def _as_declared(op: Op, axis: int, size: Dim) -> int | None:
    """An output size that only depends on the input's along the same axis."""
    before, after = op.inputs[0].shape or (), op.output.shape or ()
    return after[axis] if len(before) == len(after) > axis and before[axis] == size else None


def _joined(op: Op, operands: list[Dims], axis: int) -> list[Dim | None]:
    columns = list(zip(*operands, strict=True))
    dims: list[Dim | None] = [next((n for n in each if isinstance(n, int)), each[0]) for each in columns]
    if op.operation == "pack":
        dims.insert(axis % (len(dims) + 1), len(op.inputs))
    else:
        known = [each for each in columns[axis] if isinstance(each, int)]
        dims[axis] = sum(known) if len(known) == len(operands) else None
    return dims


def _sliced(x: Dims, index: tuple[Any, ...] | None) -> list[Dim | None] | None:
    if index is None or None in index or ... in index:
        return None
    dims: list[Dim | None] = []
    for size, item in zip(x, index, strict=False):
        if isinstance(item, slice):
            dims.append(len(range(size)[item]) if isinstance(size, int) else size if is_whole(item) else None)
    return [*dims, *x[len(index) :]]


def _arranged(op: Op, x: Dims, given: list[Any]) -> Sequence[Dim | None] | None:
    """For an op whose second input holds axes or sizes."""
    name = op.operation
    if name == "transpose":
        return [x[axis] for axis in given]
    if name == "expand_dims":
        axis = given[0] % (len(x) + 1)
        return *x[:axis], 1, *x[axis:]
    if name in REDUCTIONS:
        axes = {axis % len(x) for axis in given if x}
        kept = [1 if at in axes else size for at, size in enumerate(x)]
        return [size for at, size in enumerate(kept) if op.options.get("keep_dims") or at not in axes]
    if name in ("pad", "padv2", "mirror_pad"):
        grown = zip(x, map(sum, zip(given[::2], given[1::2], strict=True)), strict=True)
        return [size + more if isinstance(size, int) else None if more else size for size, more in grown]
    if name == "tile":
        return [size * times for size, times in zip(x, given, strict=True)]
    return (x[0], *given, x[3]) if name in RESIZES else given if name == "broadcast_to" else None


def is_whole(item: Any) -> bool:
    """Whether an item of an index takes all of an axis, however long."""
    return item is ... or (
        isinstance(item, slice) and not item.start and item.stop is None and item.step in (None, 1)
    )


_KNOWN: WeakKeyDictionary[Graph, Dimensions] = WeakKeyDictionary()


def dimensions_of(view: Graph) -> Dimensions:
    """Worked out once for all patterns."""
    if view not in _KNOWN:
        _KNOWN[view] = Dimensions(view)
    return _KNOWN[view]
