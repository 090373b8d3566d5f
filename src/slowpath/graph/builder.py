"""How a rewrite describes the ops that replace one op or a region, once for every format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from slowpath.graph.view import Array, Convolution, Op, Pair, Shape, Tensor


@dataclass(frozen=True)
class Value:
    """A tensor under construction."""

    ref: Any
    shape: Shape


@dataclass(frozen=True)
class Sliding:
    """How a convolution moves over its input. A depthwise one takes `Builder.depthwise_filter`'s layout."""

    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    padding: str = "VALID"
    activation: str | None = None
    depthwise: bool = False


class ArrayOps(Protocol):
    """The steps of weight arithmetic. NumPy runs them on stored weights, and the graph on variables."""

    def reshape(self, x: Any, shape: Shape) -> Any: ...
    def transpose(self, x: Any, order: Sequence[int]) -> Any: ...
    def pad(self, x: Any, amounts: Sequence[Pair]) -> Any: ...
    def take(self, x: Any, rows: Sequence[int]) -> Any: ...


Arrange = Callable[[ArrayOps, Any], Any]


@dataclass(frozen=True)
class NumPyOps:
    zero: int = 0  # a quantized tensor's zero point

    def reshape(self, x: Array, shape: Shape) -> Array:
        return x.reshape([-1 if size is None else size for size in shape])

    def transpose(self, x: Array, order: Sequence[int]) -> Array:
        return x.transpose(order)

    def pad(self, x: Array, amounts: Sequence[Pair]) -> Array:
        return np.pad(x, amounts, constant_values=self.zero)

    def take(self, x: Array, rows: Sequence[int]) -> Array:
        return x[list(rows)]


class Builder(ABC):
    """Adds ops to a model. Images are NHWC; a 'vector' is a short int32 tensor that holds a shape."""

    filter_layout: str

    @abstractmethod
    def input(self, tensor: Tensor, shape: Shape) -> Value:
        """One of the replaced op's inputs. For a region, any input of any member."""

    @abstractmethod
    def weights(self, tensor: Tensor, arrange: Arrange, repeats: int) -> Value:
        """One of the op's weights, rearranged so that its output channels come `repeats` times over."""

    @abstractmethod
    def conv2d(
        self, x: Value, kernel: Value, bias: Value | None, strides: Pair, padding: str, shape: Shape
    ) -> Value:
        """A convolution with the replaced op's fused activation and output quantization."""

    @abstractmethod
    def convolve(
        self, x: Value, kernel: Value, bias: Value | None, how: Sliding, like: Op, shape: Shape
    ) -> Value:
        """A convolution whose output is quantized as that of `like`."""

    @abstractmethod
    def depthwise_filter(self, convs: Sequence[Convolution]) -> Value:
        """The filters of convolutions that each read one channel, as that of one depthwise convolution."""

    @abstractmethod
    def per_channel(self, tensors: Sequence[Tensor], width: int) -> Value:
        """The tensors end to end, in one dimension. Each holds `width` values, or one for all of them."""

    @abstractmethod
    def repeat(self, op: Op, inputs: Sequence[Value], shape: Shape) -> Value:
        """An elementwise member of the region once more, on other inputs, with the channels last."""

    @abstractmethod
    def integers(self, values: ArrayLike) -> Value:
        """An int32 constant."""

    @abstractmethod
    def emit(self, operation: str, inputs: Sequence[Value], shape: Shape, **options: Any) -> Value:
        """One op, by its name in the format's table of operations. `options` are spelled as `Op.options`."""

    def pad(self, x: Value, amounts: Sequence[Pair]) -> Value:
        if not any(map(any, amounts)):
            return x
        grown = zip(x.shape, amounts, strict=True)
        shape = tuple(None if size is None else size + sum(amount) for size, amount in grown)
        return self.emit("pad", [x, self.integers(amounts)], shape)

    def vector(self, items: Sequence[int]) -> Value:
        return self.integers(items)

    def reshape(self, x: Value, shape: Shape, sizes: Value | None = None) -> Value:
        """`sizes` is needed when more than one size is free."""
        sizes = sizes or self.vector([-1 if size is None else size for size in shape])
        return self.emit("reshape", [x, sizes], shape)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return self.emit("transpose", [x, self.vector(order)], tuple(x.shape[axis] for axis in order))

    def crop(self, x: Value, begin: Value, end: Value, shape: Shape, strides: Sequence[int] = ()) -> Value:
        """x[begin:end:strides] on every axis but the first, which is kept whole."""
        return self.emit("crop", [x, begin, end, self.vector(strides or [1] * len(shape))], shape)

    def window(
        self, x: Value, bounds: Mapping[int, tuple[int | Value, int | Value | None, int]], shape: Shape
    ) -> Value:
        """x[begin:end:step] on the given axes. The others are kept whole."""
        items = [bounds.get(axis, (0, None, 1)) for axis in range(len(shape))]
        begin, end, step = (self.sizes([item[part] or 0 for item in items]) for part in range(3))
        whole = sum(1 << axis for axis in range(len(shape)) if axis not in bounds)
        open_ended = sum(1 << axis for axis, item in enumerate(items) if item[1] is None)
        return self.emit("crop", [x, begin, end, step], shape, begin_mask=whole, end_mask=open_ended)

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        lengths = [value.shape[axis] for value in values]
        length = None if None in lengths else sum(filter(None, lengths))
        shape = tuple(length if each == axis else size for each, size in enumerate(values[0].shape))
        return values[0] if len(values) == 1 else self._concat(values, axis, shape)

    def _concat(self, values: Sequence[Value], axis: int, shape: Shape) -> Value:
        return self.emit("concat", [*values, self.integers(axis)], shape)

    def sizes(self, items: Sequence[int | Value]) -> Value:
        """A vector of numbers and of vectors of one item."""
        numbers = [item for item in items if isinstance(item, int)]
        if len(numbers) == len(items):
            return self.vector(numbers)
        vectors = [self.vector([item]) if isinstance(item, int) else item for item in items]
        return self.join(vectors) if len(vectors) > 1 else vectors[0]

    def take(self, x: Value, rows: Sequence[int], axis: int = 0) -> Value:
        shape = tuple(len(rows) if each == axis else size for each, size in enumerate(x.shape))
        return self.emit("take", [x, self.vector(rows), self.integers(axis)], shape)

    @abstractmethod
    def reverse(self, vector: Value) -> Value: ...

    def shape_of(self, x: Value) -> Value:
        return self.emit("shape", [x], (len(x.shape),))

    def size_of(self, x: Value, axis: int) -> Value:
        """A vector of one item."""
        size = x.shape[axis]
        if size is not None:
            return self.vector([size])
        return self.item_of(self.shape_of(x), axis)

    def item_of(self, vector: Value, position: int) -> Value:
        """A vector of one item."""
        return self.emit("part_of_vector", [vector, self.vector([position]), self.vector([1])], (1,))

    def join(self, vectors: Sequence[Value]) -> Value:
        length = sum(each.shape[0] or 0 for each in vectors)
        return self.emit("join_vectors", [*vectors, self.integers(0)], (length,))

    def arithmetic(self, operation: str, left: Value, right: Value | Sequence[int]) -> Value:
        """add, subtract, multiply, divide or subtract_to_zero (never negative), on vectors."""
        other = right if isinstance(right, Value) else self.vector(right)
        return self.emit(operation, [left, other], left.shape)


# Builds what replaces an op, and returns the value that takes its output's place.
Lowering = Callable[[Builder, Op], Value]
