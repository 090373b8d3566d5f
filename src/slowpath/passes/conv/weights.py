"""Weights rearranged or joined: ahead of time if they are stored, and in the graph if they are variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.view import Array, Convolution, Pair, Quantization, Shape, Tensor
from slowpath.results.errors import Reason, Refusal


@dataclass(frozen=True)
class NumPyOps:
    """The steps of `MutableGraph` that weight arithmetic needs."""

    zero: int = 0  # a quantized tensor's zero point

    def reshape(self, x: Array, shape: Shape) -> Array:
        return x.reshape([-1 if size is None else size for size in shape])

    def transpose(self, x: Array, order: Sequence[int]) -> Array:
        return x.transpose(order)

    def pad(self, x: Array, amounts: Sequence[Pair]) -> Array:
        return np.pad(x, amounts, constant_values=self.zero)

    def take(self, x: Array, rows: Sequence[int]) -> Array:
        return x[list(rows)]


ArrayOps = Any  # NumPyOps on arrays, or a MutableGraph on values
Arrange = Callable[[ArrayOps, Any], Any]


def arranged(graph: MutableGraph, tensor: Tensor, arrange: Arrange, repeats: int = 1) -> Value:
    """`arrange` makes the output channels come `repeats` times over. A variable can still be trained."""
    values, quantization = tensor.packed.values, tensor.packed.quantization
    if values is None:
        if not graph.capabilities.computes_weights:
            message = "Its weights are computed at run time, sparse or packed, so they cannot be rearranged."
            raise Refusal(Reason.DYNAMIC, message)
        computed: Value = arrange(graph, graph.read(tensor))
        return computed
    if quantization and quantization.per_channel:
        if quantization.axis != 0 or len(set(quantization.zero_points)) > 1:
            raise Refusal(
                Reason.PRECISION, "Its weights are not quantized by output channel with one zero point."
            )
        quantization = Quantization(quantization.scales * repeats, quantization.zero_points * repeats)
    ops = NumPyOps(quantization.zero_point if quantization else 0)
    return _unpacked(graph, graph.constant(arrange(ops, values), quantization=quantization), tensor)


def depthwise_filter(graph: MutableGraph, convs: Sequence[Convolution]) -> Value:
    """The filters of convolutions that each read one channel, as that of one depthwise convolution."""
    layout = graph.capabilities.depthwise_layout
    order = [convs[0].filter_layout.index(letter) for letter in layout]
    axis = layout.index("O" if layout.startswith("I") else "I")  # a leading I is always 1
    return _joined(graph, [each.filter for each in convs], lambda ops, x: ops.transpose(x, order), axis)


def per_channel(graph: MutableGraph, tensors: Sequence[Tensor], width: int) -> Value:
    """The tensors end to end, in one dimension. Each holds `width` values, or one for all of them."""

    def flatten(ops: ArrayOps, values: Any) -> Any:
        size = prod(values.shape)
        flat = values if len(values.shape) == 1 else ops.reshape(values, (size,))
        return flat if size == width else ops.take(flat, [0] * width)

    return _joined(graph, tensors, flatten, axis=0)


def _joined(graph: MutableGraph, tensors: Sequence[Tensor], arrange: Arrange, axis: int) -> Value:
    """Float16 values stay so, unless some of the tensors are float32."""
    sources = [each.packed if each.packed.dtype == "float16" else each for each in tensors]
    stored = (each.values if "float" in each.dtype or each.quantization else None for each in sources)
    pieces = [arrange(NumPyOps(), values) for values in stored if values is not None]
    if len(pieces) < len(tensors):
        if not graph.capabilities.computes_weights:
            message = "Its weights are computed at run time, sparse or packed, so they cannot be joined."
            raise Refusal(Reason.DYNAMIC, message)
        return graph.concat([arranged(graph, each, arrange) for each in tensors], axis)
    values = np.concatenate(pieces, axis)
    given = [each.quantization for each in sources if each.quantization and values.dtype.kind != "f"]
    quantization = given[0] if given else None
    if len(set(given)) > 1 or any(each.per_channel for each in given):
        if any(any(each.zero_points) for each in given):
            raise Refusal(
                Reason.PRECISION, "Its weights have different scales, and zero points other than 0."
            )
        spread = (
            np.broadcast_to(own.scales, piece.shape[axis]) for own, piece in zip(given, pieces, strict=True)
        )
        scales = np.concatenate([*spread]).tolist()
        quantization = Quantization(tuple(scales), (0,) * len(scales), axis)
    return _unpacked(graph, graph.constant(values, quantization=quantization), tensors[0])


def _unpacked(graph: MutableGraph, stored: Value, like: Tensor) -> Value:
    return (
        stored if stored.dtype == like.dtype else graph.emit("dequantize", [stored], like=stored.in_float())
    )
