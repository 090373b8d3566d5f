"""A convolution or a dense layer with stored weights, in one layout for every kind and format."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.view import Array, Op, Tensor
from slowpath.passes.simplify.storage import bytes_of, compact, unpacked

LAYERS = ("conv_2d", "depthwise_conv_2d", "fully_connected", "matmul")


@dataclass(frozen=True)
class Layer:
    """`op`, with any `changed` weights. Weights are OHWI, where a depthwise filter has one input."""

    op: Op
    bias: Array | None
    changed: Array | None = None

    @classmethod
    def of(cls, op: Op | None) -> Layer | None:
        if op is None or op.operation not in LAYERS or op.is_guarded or len(op.inputs) < 2:
            return None
        (data, stored), bias = op.inputs[:2], op.bias.values if op.bias else None
        is_plain = not ((op.conv and op.conv.channels_first) or op.options.get("transpose_a"))
        is_float = {data.dtype, op.output.dtype} <= {"float32", "unknown"} and op.dtype == "float32"
        if not (is_plain and is_float) or op.options.get("weights_format") or stored.dtype != "float32":
            return None
        if stored.values is None or stored.values.ndim != (4 if op.conv else 2) or not stored.values.size:
            return None
        layer = cls(op, bias)
        return None if op.bias and (bias is None or bias.shape != (layer.outputs,)) else layer

    @property
    def data(self) -> Tensor:
        return self.op.inputs[0]

    @property
    def is_depthwise(self) -> bool:
        return self.op.operation == "depthwise_conv_2d"

    @property
    def is_half(self) -> bool:
        return self.op.inputs[1].packed.dtype == "float16"

    @property
    def _layout(self) -> str:
        return self.op.conv.filter_layout if self.op.conv else {-1: "OHWI", -2: "IHWO"}[self._contracted]

    @property
    def _contracted(self) -> int:
        return int(self.op.attributes["contracted_axis"])

    @cached_property
    def weights(self) -> Array:
        if self.changed is not None:
            return self.changed
        stored = self.op.inputs[1].values
        assert stored is not None
        if self.is_depthwise:
            height, width = (stored.shape[self._layout.index(letter)] for letter in "HW")
            return stored.reshape(1, height, width, -1).transpose(3, 1, 2, 0)
        stored = stored if self.op.conv else stored[:, None, None, :]
        return stored.transpose([self._layout.index(letter) for letter in "OHWI"])

    @property
    def outputs(self) -> int:
        return len(self.weights)

    @property
    def inputs(self) -> int | None:
        """None if the channels that each filter reads cannot be told, as in a grouped convolution."""
        declared = (self.data.shape or (None,))[-1]
        if self.is_depthwise:
            return declared or (self.op.inputs[1].shape or ())[self._layout.index("I")]
        return self.weights.shape[3] if declared in (None, self.weights.shape[3]) else None

    @property
    def pads(self) -> bool:
        conv = self.op.conv
        is_pointwise = self.weights.shape[1:3] == (1, 1)
        return conv is not None and conv.padding != "VALID" and not (conv.padding == "SAME" and is_pointwise)

    @property
    def is_centred(self) -> bool:
        """Whether each output lies over the input that its middle tap reads."""
        conv, is_odd = self.op.conv, all(taps % 2 for taps in self.weights.shape[1:3])
        if conv is None:
            return self.data.shape is not None and self.data.shape[:-1] == (self.op.output.shape or ())[:-1]
        keeps_size = conv.padding == "SAME" or (conv.padding == "VALID" and self.weights.shape[1:3] == (1, 1))
        return is_odd and keeps_size and conv.strides == (1, 1)

    def scaled(self, scale: Array) -> Layer:
        if (scale == 1).all():
            return self
        bias = None if self.bias is None else self.bias * scale
        return replace(self, changed=self.weights * scale.reshape(-1, 1, 1, 1), bias=bias)

    def shifted(self, shift: Array) -> Layer:
        if not shift.any():
            return self
        return replace(
            self, bias=np.broadcast_to(shift + (0 if self.bias is None else self.bias), self.outputs)
        )

    def after(self, scale: Array, shift: Array) -> Layer:
        """The layer that takes x, where this one takes x * scale + shift."""

        def spread(values: Array) -> Array:
            return (
                values.repeat(self.outputs // values.size).reshape(-1, 1, 1, 1)
                if self.is_depthwise
                else values
            )

        layer = self.shifted((self.weights * spread(shift)).sum((1, 2, 3)))
        return layer if (scale == 1).all() else replace(layer, changed=self.weights * spread(scale))

    def plus(self, taps: Array) -> Layer:
        """With other centred filters added. They may be smaller, and depthwise."""
        total = self.weights.astype(np.float64)
        if taps.shape[3] != total.shape[3]:
            taps = taps * np.eye(self.outputs)[:, None, None, :]
        top, left = ((total.shape[axis] - taps.shape[axis]) // 2 for axis in (1, 2))
        total[:, top : top + taps.shape[1], left : left + taps.shape[2]] += taps
        return replace(self, changed=total)

    @property
    def growth(self) -> int:
        """In bytes. Weights that other ops read stay in the file."""
        if self.changed is None:
            return 0
        stored = self.op.inputs[1]
        while len(stored.consumers) == 1 and not stored.read and stored.producer:
            stored = stored.producer.inputs[0]
        freed = bytes_of(stored) if len(stored.consumers) == 1 else 0
        return compact(self.changed, self.is_half).nbytes - freed

    @property
    def is_finite(self) -> bool:
        parts = (each for each in (self.changed, self.bias) if each is not None)
        return all(np.abs(each).max() < np.finfo(np.float32).max for each in parts)

    def emit(self, graph: MutableGraph, x: Value, like: Value, activation: str | None = None) -> Value:
        if self.changed is None:
            weights = graph.read(self.op.inputs[1])
        else:
            arranged = self.changed.transpose(["OHWI".index(letter) for letter in self._layout])
            if self.is_depthwise:
                arranged = self.changed.transpose(1, 2, 3, 0).reshape(self.op.inputs[1].fixed_shape or ())
            weights = unpacked(graph, compact(arranged if self.op.conv else arranged[:, 0, 0], self.is_half))
        bias = [] if self.bias is None else [graph.constant(self.bias, "float32")]
        if graph.capabilities.fuses:
            options = {"activation": activation} if activation else {}
            return graph.copy(self.op, [x, weights, *bias], [like], **options)[0]
        [y] = graph.copy(self.op, [x, weights], [like])
        return graph.emit("bias_add", [y, *bias]) if bias else y
