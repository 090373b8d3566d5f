"""Builds the LiteRT ops that replace one op."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike

from slowpath.formats.litert.flatbuffer import TYPE_CODES, TYPE_NAMES, items, op_type, stored_values, text
from slowpath.formats.litert.versions import op_version
from slowpath.graph.builder import Arrange, Builder, NumPyOps, Value
from slowpath.graph.view import Array, Op, Pair, Shape, Tensor
from slowpath.results.errors import Refusal

RELU = schema.ActivationFunctionType.RELU
OPERATIONS: dict[str, tuple[str, Callable[[], Any]]] = {
    "pad": ("PAD", schema.PadOptionsT),
    "reshape": ("RESHAPE", lambda: None),
    "transpose": ("TRANSPOSE", schema.TransposeOptionsT),
    "crop": ("STRIDED_SLICE", lambda: schema.StridedSliceOptionsT(beginMask=1, endMask=1)),
    "reverse": ("STRIDED_SLICE", lambda: schema.StridedSliceOptionsT(beginMask=1, endMask=1)),
    "shape": ("SHAPE", lambda: schema.ShapeOptionsT(outType=schema.TensorType.INT32)),
    "add": ("ADD", schema.AddOptionsT),
    "subtract": ("SUB", schema.SubOptionsT),
    "subtract_to_zero": ("SUB", lambda: schema.SubOptionsT(fusedActivationFunction=RELU)),
    "multiply": ("MUL", schema.MulOptionsT),
    "divide": ("DIV", schema.DivOptionsT),
}
BIAS_TYPES = {"float32": "float32", "int8": "int32", "uint8": "int32", "int16": "int64"}


class LiteRTBuilder(Builder):
    """`index_of` finds a tensor of the view in `subgraph`. The new ops collect in `operators`."""

    filter_layout = "OHWI"

    def __init__(self, model: Any, subgraph: Any, op: Op, index_of: Callable[[Tensor], int]) -> None:
        self._model, self._tensors, self._op, self._index_of = model, subgraph.tensors, op, index_of
        self._output = index_of(op.outputs[0])
        self.operators: list[Any] = []

    def finish(self, result: Value) -> None:
        """The last op writes the replaced op's own output, so its name and index stay."""
        assert result.ref == len(self._tensors) - 1 == self.operators[-1].outputs[0]
        self._tensors.pop()
        self.operators[-1].outputs = [self._output]

    def input(self, tensor: Tensor, shape: Shape) -> Value:
        return Value(self._index_of(tensor), shape)

    def integers(self, values: ArrayLike) -> Value:
        return self._constant(np.array(values, dtype=np.int32))

    def weights(self, tensor: Tensor, arrange: Arrange, repeats: int) -> Value:
        if tensor.producer and tensor.producer.type == "DEQUANTIZE" and tensor.is_constant:
            packed = self.weights(tensor.producer.inputs[0], arrange, repeats)
            return self._operator("DEQUANTIZE", None, [packed], packed.shape, "float32", None)
        stored = self._tensors[self._index_of(tensor)]
        if (
            tensor.read is None
            or stored.sparsity
            or tensor.dtype not in (*BIAS_TYPES, "float16", "int32", "int64")
        ):
            raise Refusal(
                "Its weights are computed at run time, sparse or packed, so they cannot be rearranged."
            )
        quantization = copy.copy(stored.quantization)
        if tensor.quantization and tensor.quantization.per_channel:
            if quantization.quantizedDimension != 0 or len(set(items(quantization.zeroPoint))) > 1:
                raise Refusal("Its weights are not quantized by output channel with one zero point.")
            for field in ("scale", "zeroPoint", "min", "max"):
                setattr(quantization, field, items(getattr(quantization, field)) * repeats or None)
        zero = tensor.quantization.zero_point if tensor.quantization else 0
        return self._constant(arrange(NumPyOps(zero), stored_values(self._model, stored)), quantization)

    def reverse(self, vector: Value) -> Value:
        return self.emit("reverse", [vector, *(self.vector([each]) for each in (0, 0, -1))], vector.shape)

    def conv2d(
        self, x: Value, kernel: Value, bias: Value | None, strides: Pair, padding: str, shape: Shape
    ) -> Value:
        assert self._op.conv is not None
        options = schema.Conv2DOptionsT(
            padding=getattr(schema.Padding, padding),
            strideH=strides[0],
            strideW=strides[1],
            fusedActivationFunction=getattr(
                schema.ActivationFunctionType, self._op.conv.activation or "NONE"
            ),
        )
        output = self._tensors[self._output]
        inputs = [x, kernel, bias or self._zero_bias(x, kernel)]
        return self._operator("CONV_2D", options, inputs, shape, TYPE_NAMES[output.type], output.quantization)

    def emit(self, operation: str, inputs: Sequence[Value], shape: Shape) -> Value:
        name, options = OPERATIONS[operation]
        if name == "SHAPE":
            return self._operator(name, options(), inputs, shape, "int32", None)
        first = self._tensors[inputs[0].ref]
        return self._operator(name, options(), inputs, shape, TYPE_NAMES[first.type], first.quantization)

    def _zero_bias(self, x: Value, kernel: Value) -> Value:
        """CONV_2D needs a bias, which a transposed convolution may lack."""
        data, weights = self._tensors[x.ref], self._tensors[kernel.ref]
        quantization = None
        if data.type != schema.TensorType.FLOAT32:
            scales = [
                scale * float(data.quantization.scale[0]) for scale in items(weights.quantization.scale)
            ]
            quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=[0] * len(scales))
        return self._constant(np.zeros(kernel.shape[0] or 0, BIAS_TYPES[TYPE_NAMES[data.type]]), quantization)

    def _constant(self, array: Array, quantization: Any = None) -> Value:
        self._model.buffers.append(
            schema.BufferT(data=np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        )
        return self._tensor(array.shape, array.dtype.name, quantization, len(self._model.buffers) - 1)

    def _tensor(self, shape: Shape, dtype: str, quantization: Any, buffer: int = 0) -> Value:
        tensor = schema.TensorT(
            name=f"{text(self._tensors[self._output].name).split(';')[0]}/part_{len(self._tensors)}",
            shape=[1 if size is None else size for size in shape],
            shapeSignature=[-1 if size is None else size for size in shape] if None in shape else None,
            type=TYPE_CODES[dtype],
            buffer=buffer,
            quantization=quantization,
            hasRank=True,
        )
        self._tensors.append(tensor)
        return Value(len(self._tensors) - 1, shape)

    def _operator(
        self, name: str, options: Any, inputs: Sequence[Value], shape: Shape, dtype: str, quantization: Any
    ) -> Value:
        operands = [self._tensors[value.ref] for value in inputs[:2]]
        scales = items(operands[-1].quantization.scale) if operands[-1].quantization else []
        types = [TYPE_NAMES[operand.type] for operand in operands]
        version = op_version(name, types[0], types[-1], per_channel=len(scales) > 1)
        result = self._tensor(shape, dtype, quantization)
        indices = [value.ref for value in inputs]
        self.operators.append(new_operator(self._model, name, version, options, indices, [result.ref]))
        return result


def new_operator(
    model: Any, name: str, version: int, options: Any, inputs: list[int], outputs: list[int]
) -> Any:
    """Shares the model's own operator code when that is recent enough."""
    codes = model.operatorCodes
    usable = (at for at, code in enumerate(codes) if op_type(code) == name and code.version >= version)
    index = next(usable, len(codes))
    if index == len(codes):
        number = getattr(schema.BuiltinOperator, name)
        codes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=min(number, 127), builtinCode=number, version=version)
        )
    kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
    return schema.OperatorT(index, inputs, outputs, builtinOptionsType=kind, builtinOptions=options)
