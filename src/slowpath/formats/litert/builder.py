"""Builds the LiteRT ops that replace one op or a region."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike

from slowpath.formats.litert.flatbuffer import (
    TYPE_CODES,
    TYPE_NAMES,
    has_data,
    items,
    op_type,
    stored_values,
    text,
)
from slowpath.formats.litert.fusing import fuse
from slowpath.formats.litert.joining import joined
from slowpath.formats.litert.versions import DILATED_DEPTHWISE, SLICE_OF_RANK_5, op_version
from slowpath.graph.builder import Arrange, Builder, NumPyOps, Sliding, Value
from slowpath.graph.view import Array, Convolution, Op, Pair, Shape, Tensor
from slowpath.results.errors import Reason, Refusal

RELU = schema.ActivationFunctionType.RELU
OPERATIONS: dict[str, tuple[str, Callable[[], Any]]] = {
    "pad": ("PAD", schema.PadOptionsT),
    "reshape": ("RESHAPE", lambda: None),
    "transpose": ("TRANSPOSE", schema.TransposeOptionsT),
    "crop": ("STRIDED_SLICE", lambda: schema.StridedSliceOptionsT(beginMask=1, endMask=1)),
    "reverse": ("STRIDED_SLICE", lambda: schema.StridedSliceOptionsT(beginMask=1, endMask=1)),
    "shape": ("SHAPE", lambda: schema.ShapeOptionsT(outType=schema.TensorType.INT32)),
    "part_of_vector": ("SLICE", schema.SliceOptionsT),
    "concat": ("CONCATENATION", schema.ConcatenationOptionsT),
    "pair_up": ("PACK", lambda: schema.PackOptionsT(valuesCount=2, axis=1)),
    "expand": ("EXPAND_DIMS", schema.ExpandDimsOptionsT),
    "squeeze": ("SQUEEZE", schema.SqueezeOptionsT),
    "take": ("GATHER", schema.GatherOptionsT),
    "plus": ("ADD", schema.AddOptionsT),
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
        self._writers: dict[int, Any] = {}  # of the new tensors
        self._convs: dict[int, Any] = {}  # whose bias adds to each of these tensors
        self._packed: dict[int, int] = {}  # what DEQUANTIZE unpacks, by its output

    def finish(self, result: Value) -> None:
        """The last op writes the replaced op's own output, so its name and index stay."""
        self._writers[result.ref].outputs = [self._output]
        if result.ref == len(self._tensors) - 1:
            self._tensors.pop()

    def input(self, tensor: Tensor, shape: Shape) -> Value:
        if tensor.producer and tensor.producer.type == "DEQUANTIZE" and tensor.is_constant:
            self._packed[self._index_of(tensor)] = self._index_of(tensor.producer.inputs[0])
        return Value(self._index_of(tensor), shape)

    def integers(self, values: ArrayLike) -> Value:
        return self._constant(np.array(values, dtype=np.int32))

    def weights(self, tensor: Tensor, arrange: Arrange, repeats: int) -> Value:
        if tensor.producer and tensor.producer.type == "DEQUANTIZE" and tensor.is_constant:
            return self._unpack(self.weights(tensor.producer.inputs[0], arrange, repeats))
        stored = self._tensors[self._index_of(tensor)]
        if (
            tensor.read is None
            or stored.sparsity
            or tensor.dtype not in (*BIAS_TYPES, "float16", "int32", "int64")
        ):
            raise Refusal(
                Reason.DYNAMIC,
                "Its weights are computed at run time, sparse or packed, so they cannot be rearranged.",
            )
        quantization = copy.copy(stored.quantization)
        if tensor.quantization and tensor.quantization.per_channel:
            if quantization.quantizedDimension != 0 or len(set(items(quantization.zeroPoint))) > 1:
                raise Refusal(
                    Reason.PRECISION, "Its weights are not quantized by output channel with one zero point."
                )
            for field in ("scale", "zeroPoint", "min", "max"):
                setattr(quantization, field, items(getattr(quantization, field)) * repeats or None)
        zero = tensor.quantization.zero_point if tensor.quantization else 0
        return self._constant(arrange(NumPyOps(zero), stored_values(self._model, stored)), quantization)

    def depthwise_filter(self, convs: Sequence[Convolution]) -> Value:
        order = [convs[0].filter_layout.index(letter) for letter in "IHWO"]
        return self._joined([conv.filter for conv in convs], lambda values: values.transpose(order))

    def per_channel(self, tensors: Sequence[Tensor], width: int) -> Value:
        return self._joined(tensors, lambda values: np.broadcast_to(values.ravel(), width))

    def reverse(self, vector: Value) -> Value:
        return self.emit("reverse", [vector, *(self.vector([each]) for each in (0, 0, -1))], vector.shape)

    def conv2d(
        self, x: Value, kernel: Value, bias: Value | None, strides: Pair, padding: str, shape: Shape
    ) -> Value:
        assert self._op.conv is not None
        how = Sliding(strides, padding=padding, activation=self._op.conv.activation)
        return self.convolve(x, kernel, bias, how, self._op, shape)

    def convolve(
        self, x: Value, kernel: Value, bias: Value | None, how: Sliding, like: Op, shape: Shape
    ) -> Value:
        options = schema.DepthwiseConv2DOptionsT() if how.depthwise else schema.Conv2DOptionsT()
        options.padding = getattr(schema.Padding, how.padding)
        options.strideH, options.strideW = how.strides
        options.dilationHFactor, options.dilationWFactor = how.dilations
        options.fusedActivationFunction = getattr(schema.ActivationFunctionType, how.activation or "NONE")
        channels = kernel.shape[-1 if how.depthwise else 0] or 0
        if how.depthwise:
            options.depthMultiplier = channels // (x.shape[-1] or channels)
        name = "DEPTHWISE_CONV_2D" if how.depthwise else "CONV_2D"
        inputs = [x, kernel, bias or self._zero_bias(x, kernel, channels)]
        result = self._operator(name, options, inputs, shape, *self._output_type(like))
        self._convs[result.ref] = self.operators[-1]
        return result

    def repeat(self, op: Op, inputs: Sequence[Value], shape: Shape) -> Value:
        for x in inputs:
            conv, others = self._convs.get(x.ref), [each.ref for each in inputs if each is not x]
            if conv and fuse(
                conv,
                self._writers[x.ref],
                op,
                others,
                self._floats,
                lambda values: self._constant(values).ref,
            ):
                return x
        result, operator = self._tensor(shape, *self._output_type(op)), copy.copy(op.stored)
        operator.inputs, operator.outputs = [each.ref for each in inputs], [result.ref]
        operator.opcodeIndex = self._code_of(op)
        self._writers[result.ref] = operator
        self.operators.append(operator)
        return result

    def join(self, vectors: Sequence[Value]) -> Value:
        return self.concat(vectors, 0)

    def take(self, x: Value, rows: Sequence[int], axis: int = 0) -> Value:
        shape = tuple(len(rows) if each == axis else size for each, size in enumerate(x.shape))
        return self.emit("take", [x, self.vector(rows)], shape, axis=axis)

    def _concat(self, values: Sequence[Value], axis: int, shape: Shape) -> Value:
        return self.emit("concat", values, shape, axis=axis)

    def emit(self, operation: str, inputs: Sequence[Value], shape: Shape, **settings: Any) -> Value:
        name, new_options = OPERATIONS[operation]
        options = new_options()
        for key, value in settings.items():
            setattr(options, re.sub("_(.)", lambda match: match[1].upper(), key), value)
        if name == "SHAPE":
            return self._operator(name, options, inputs, shape, "int32", None)
        first = self._tensors[inputs[0].ref]
        result = self._operator(name, options, inputs, shape, TYPE_NAMES[first.type], first.quantization)
        term = self._convs.get(inputs[-1].ref) if operation == "plus" else None
        if term and not term.builtinOptions.fusedActivationFunction:
            self._convs[result.ref] = term
        return result

    def _output_type(self, op: Op) -> tuple[str, Any]:
        output = self._tensors[self._index_of(op.outputs[0])]
        return TYPE_NAMES[output.type], output.quantization

    def _code_of(self, op: Op) -> int:
        codes = self._model.operatorCodes
        own = [at for at, code in enumerate(codes) if op_type(code) == op.type]
        return max(own, key=lambda at: codes[at].version)

    def _joined(self, tensors: Sequence[Tensor], prepare: Callable[[Array], Array]) -> Value:
        values, quantization = joined(
            self._model, lambda tensor: self._tensors[self._index_of(tensor)], tensors, prepare
        )
        constant = self._constant(values, quantization)
        return self._unpack(constant) if values.dtype == np.float16 else constant

    def _unpack(self, packed: Value) -> Value:
        result = self._operator("DEQUANTIZE", None, [packed], packed.shape, "float32", None)
        self._packed[result.ref] = packed.ref
        return result

    def _floats(self, index: int) -> Array | None:
        stored = self._tensors[self._packed.get(index, index)]
        is_plain = (
            "float" in TYPE_NAMES[stored.type] and has_data(self._model, stored) and not stored.sparsity
        )
        return stored_values(self._model, stored) if is_plain else None

    def _zero_bias(self, x: Value, kernel: Value, channels: int) -> Value:
        """CONV_2D needs a bias, which a transposed convolution may lack."""
        data, weights = self._tensors[x.ref], self._tensors[kernel.ref]
        quantization = None
        if data.type != schema.TensorType.FLOAT32:
            scales = [
                scale * float(data.quantization.scale[0]) for scale in items(weights.quantization.scale)
            ]
            quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=[0] * len(scales))
        return self._constant(np.zeros(channels, BIAS_TYPES[TYPE_NAMES[data.type]]), quantization)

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
        if name == "DEPTHWISE_CONV_2D" and (options.dilationHFactor, options.dilationWFactor) != (1, 1):
            version = max(version, DILATED_DEPTHWISE)
        if name == "STRIDED_SLICE" and len(shape) > 4:
            version = max(version, SLICE_OF_RANK_5)
        result = self._tensor(shape, dtype, quantization)
        indices = [value.ref for value in inputs]
        self.operators.append(new_operator(self._model, name, version, options, indices, [result.ref]))
        self._writers[result.ref] = self.operators[-1]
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
