"""Small quantized .tflite files."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from slowpath.formats.litert.model_builder import ModelBuilder
from support.command import noise

# The types of the activations, the weights and the bias.
MODES = {
    "int8": ("int8", "int8", "int32"),
    "uint8": ("uint8", "uint8", "int32"),
    "16x8": ("int16", "int8", "int64"),
    "dynamic": ("float32", "int8", "float32"),
}


class Quantized(ModelBuilder):
    """Layers on [1, size, size, channels], with SAME padding. An activation covers `low` to `high`."""

    def __init__(self, mode, size=12, batch=1):
        super().__init__()
        self.data_type, self.weight_type, self.bias_type = MODES[mode]
        self.size, self.batch, self.tensors = size, batch, self.tree.subgraphs[0].tensors

    def shape(self, channels):
        return (self.batch, self.size, self.size, channels)

    def activation(self, name, channels, low=-4, high=4):
        index = self.tensor(name, self.shape(channels), self.data_type)
        if self.data_type == "int16":
            self._quantize(index, [high / 32767], 0)
        elif self.data_type != "float32":
            scale = (high - low) / 255
            self._quantize(index, [scale], np.iinfo(self.data_type).min - round(low / scale))
        return index

    def enter(self, channels):
        """A float input, and what it is quantized to."""
        x = self.tensor("x", self.shape(channels))
        return x, x if self.data_type == "float32" else self.op(
            "QUANTIZE", [x], self.activation("q", channels)
        )

    def leave(self, y, name="y"):
        if self.data_type == "float32":
            return y
        return self.op("DEQUANTIZE", [y], self.tensor(name, self.shape(self.tensors[y].shape[-1])), version=3)

    def layer(self, kind, x, channels, name, taps=3, weights=None, zero=None, **span):
        inner, same = self.tensors[x].shape[-1], {"strideH": 1, "strideW": 1}
        shape, axis, options = {
            "CONV_2D": ((channels, taps, taps, inner), 0, schema.Conv2DOptionsT(**same)),
            "DEPTHWISE_CONV_2D": (
                (1, taps, taps, channels),
                3,
                schema.DepthwiseConv2DOptionsT(depthMultiplier=channels // inner, **same),
            ),
            "TRANSPOSE_CONV": ((channels, taps, taps, inner), 0, schema.TransposeConvOptionsT(**same)),
            "FULLY_CONNECTED": ((channels, inner), 0, schema.FullyConnectedOptionsT(keepNumDims=True)),
            "BATCH_MATMUL": ((inner, channels), None, schema.BatchMatMulOptionsT()),
        }[kind]
        weights = weights or self._weights(
            shape, None if self.weight_type == "uint8" else axis, channels, zero
        )
        inputs = [x, weights] if kind == "BATCH_MATMUL" else [x, weights, self._bias(x, weights, channels)]
        if kind == "TRANSPOSE_CONV":
            inputs[:2] = [self.constant(np.array(self.shape(channels), np.int32)), weights, x]
        return self.op(kind, inputs, self.activation(name, channels, **span), options, version=3)

    def pool(self, x, name):
        options = schema.Pool2DOptionsT(strideH=1, strideW=1, filterHeight=2, filterWidth=2)
        y = self.activation(name, self.tensors[x].shape[-1])
        self.tensors[y].quantization = self.tensors[x].quantization
        return self.op("MAX_POOL_2D", [x], y, options)

    def _weights(self, shape, axis, channels, zero=None):
        """With a `zero` point far from 128, uint8 weights reach past what int8 holds."""
        values = noise(*shape, seed=len(self.tensors)) * 40
        if zero is None:
            values, zero = np.clip(values, -120, 120), 120 if self.weight_type == "uint8" else 0
        else:
            values = np.clip(1.5 * values, 1 - zero, 255 - zero)
        index = self.constant((values + zero).astype(self.weight_type))
        scales = (
            np.linspace(0.5, 1.2, 1 if axis is None else channels) / 40 / np.sqrt(np.prod(shape) / channels)
        )
        self._quantize(index, scales, zero, axis or 0)
        return index

    def _bias(self, x, weights, channels):
        values = noise(channels, seed=5) / 2
        if self.bias_type == "float32":
            return self.constant(values)
        scales = np.multiply(self.tensors[x].quantization.scale, self.tensors[weights].quantization.scale)
        index = self.constant((values / scales).astype(self.bias_type))
        self._quantize(index, scales, 0)
        return index

    def _quantize(self, index, scales, zero, axis=0):
        self.tensors[index].quantization = schema.QuantizationParametersT(
            scale=list(scales), zeroPoint=[int(zero)] * len(scales), quantizedDimension=axis
        )


def one_layer(path, mode, kind="CONV_2D", inner=1, channels=16, size=12, **layer):
    model = Quantized(mode, size)
    x, data = model.enter(inner)
    return model.write(path, [x], [model.leave(model.layer(kind, data, channels, "layer", **layer))])
