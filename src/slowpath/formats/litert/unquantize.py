"""Putting some ops of a quantized .tflite back in float32, while the tensors around them stay as they are."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from slowpath.formats.litert.builder import new_operator
from slowpath.formats.litert.editor import drop_unread, drop_unused_codes
from slowpath.formats.litert.flatbuffer import TYPE_NAMES, has_data, items, op_type, stored_values, text
from slowpath.formats.litert.float_regions import KEEP_RANGE, is_quantized, with_light_ops
from slowpath.formats.litert.versions import op_version
from slowpath.formats.litert.weights import FLOAT32, real_values, store
from slowpath.graph.builder import Builder, Value
from slowpath.graph.view import Array, Op
from slowpath.results.errors import Reason, Refusal

Activation = schema.ActivationFunctionType
ACTIVATION_RANGES = {Activation.RELU: (0, np.inf), Activation.RELU6: (0, 6), Activation.RELU_N1_TO_1: (-1, 1)}
# Where each op has its data and its bias. The weights are the second input of all.
DATA_AND_BIAS = {
    "CONV_2D": (0, 2),
    "DEPTHWISE_CONV_2D": (0, 2),
    "FULLY_CONNECTED": (0, 2),
    "TRANSPOSE_CONV": (2, 3),
}


@dataclass(frozen=True)
class InFloat:
    """The lowering that leaves an op what it is, in float32. It reaches past the op, so no Builder makes it.

    With `keeps_rounding`, every activation is still rounded to its steps, which is closer and slower.
    """

    keeps_rounding: bool = False

    def __call__(self, builder: Builder, op: Op) -> Value:
        raise Refusal(Reason.FORMAT, "Only the ops of a .tflite can be put back in float.")


def put_in_float(model: Any, refs: Collection[tuple[int, int]], how: InFloat) -> None:
    """`refs` are the (subgraph, index) of heavy ops. The light ops between them go with them."""
    by_subgraph: dict[int, set[int]] = defaultdict(set)
    for number, index in refs:
        by_subgraph[number].add(index)
    for number, heavy in by_subgraph.items():
        _Conversion(model, model.subgraphs[number], how.keeps_rounding).run(heavy)
    drop_unused_codes(model)


class _Conversion:
    """Tensors are indices. A quantized one gets a twin, which holds its values in float32."""

    def __init__(self, model: Any, subgraph: Any, keeps_rounding: bool) -> None:
        self._model, self._subgraph, self._keeps_rounding = model, subgraph, keeps_rounding
        self._tensors = subgraph.tensors
        self._twins: dict[int, int] = {}
        self._quantized_from: dict[int, int] = {}
        self._operators: list[Any] = []

    def run(self, heavy: set[int]) -> None:
        operators = list(self._subgraph.operators)
        types = [op_type(self._model.operatorCodes[op.opcodeIndex]) for op in operators]
        chosen = with_light_ops(self._model, self._subgraph, heavy)
        written = {
            index for at in chosen for index in items(operators[at].outputs) if not self._keeps_rounding
        }
        # A float op writes straight into the output of the DEQUANTIZE that followed it.
        exits = {
            int(op.inputs[0]): op
            for op, name in zip(operators, types, strict=True)
            if name == "DEQUANTIZE" and op.inputs[0] in written
        }
        suspects: set[int] = set()
        for at, (op, name) in enumerate(zip(operators, types, strict=True)):
            source = int(op.inputs[0]) if items(op.inputs) else -1
            if at in chosen:
                suspects.update(items(op.inputs) + items(op.outputs))
                self._convert(op, name, exits)
            elif exits.get(source) is not op:
                if name == "QUANTIZE" and not self._keeps_rounding:
                    self._quantized_from[int(op.outputs[0])] = source
                if name in ("QUANTIZE", "SHAPE") and source in written:
                    op.inputs = [self._in_float(source)]
                self._operators.append(op)
        self._subgraph.operators = self._operators
        drop_unread(self._model, self._subgraph, suspects - {-1})

    def _convert(self, op: Any, name: str, exits: dict[int, Any]) -> None:
        inputs, outputs = items(op.inputs), items(op.outputs)
        data, bias = DATA_AND_BIAS.get(name, (0, None))
        op.inputs = [
            self._bias(index, inputs[data], inputs[1]) if at == bias else self._in_float(index)
            for at, index in enumerate(inputs)
        ]
        op.builtinOptions = options = copy.copy(op.builtinOptions)
        if getattr(options, "weightsFormat", 0):
            raise Refusal(Reason.UNSUPPORTED, "Its weights are stored shuffled.")
        if hasattr(options, "quantizedBiasType"):
            options.quantizedBiasType = FLOAT32
        self._operators.append(op)
        if not is_quantized(self._tensors[outputs[0]]):  # dynamic-range quantization
            return
        reach = ACTIVATION_RANGES.get(getattr(options, "fusedActivationFunction", 0), (-np.inf, np.inf))
        if name in KEEP_RANGE:
            ranges = [
                _range(self._tensors[at]) for at in inputs if at >= 0 and is_quantized(self._tensors[at])
            ]
            reach = (min(low for low, _ in ranges), max(high for _, high in ranges))
        op.outputs = [self._like(index, "float") for index in outputs]
        for at, index in enumerate(outputs):
            result = op.outputs[at]
            if not self._keeps_rounding:
                result = self._twins[index] = self._clamped(result, index, reach)
            if index in exits:
                writer = op if result == op.outputs[at] else self._operators[-1]
                self._tensors[result] = schema.TensorT(name=f"unused_{result}", shape=[0], hasRank=True)
                result = self._twins[index] = int(exits[index].outputs[0])
                writer.outputs[at if writer is op else 0] = result
            self._emit(
                "QUANTIZE", 2 if TYPE_NAMES[self._tensors[index].type] == "int16" else 1, [result], index
            )

    def _in_float(self, index: int) -> int:
        if index < 0 or not is_quantized(tensor := self._tensors[index]):
            return index
        if index in self._twins:
            return self._twins[index]
        if tensor.sparsity:
            raise Refusal(Reason.UNSUPPORTED, "Its weights are sparse.")
        if has_data(self._model, tensor):
            twin = self._constant(real_values(self._model, tensor), index, "float")
        elif len(tensor.quantization.scale) > 1:
            raise Refusal(Reason.DYNAMIC, "Its weights are computed at run time, and quantized by channel.")
        elif index in self._quantized_from:
            twin = self._clamped(self._in_float(self._quantized_from[index]), index, (-np.inf, np.inf))
        else:
            version = op_version("DEQUANTIZE", TYPE_NAMES[tensor.type])
            twin = self._emit("DEQUANTIZE", version, [index], self._like(index, "dequantized"))
        self._twins[index] = twin
        return twin

    def _bias(self, index: int, data: int, weights: int) -> int:
        """The kernels add it to sums of products, whatever scale it declares."""
        if index < 0 or self._tensors[index].type == FLOAT32:
            return index
        scales = [np.array(self._tensors[at].quantization.scale, np.float64) for at in (data, weights)]
        values = stored_values(self._model, self._tensors[index]) * scales[0] * scales[1]
        return self._constant(values, index, "float")

    def _clamped(self, value: int, index: int, reach: tuple[float, float]) -> int:
        """A quantized tensor saturates, and converters fold ReLUs into that. XNNPACK fuses these ops away."""
        low, high = _range(self._tensors[index])
        for name, limit, is_needed in (("MAXIMUM", low, reach[0] < low), ("MINIMUM", high, reach[1] > high)):
            if is_needed:
                inputs = [value, self._constant(np.array(limit), index, f"{name.lower()}_limit")]
                output = self._like(index, name.lower())
                value = self._emit(name, 1, inputs, output, schema.MaximumMinimumOptionsT())
        return value

    def _emit(self, name: str, version: int, inputs: list[int], output: int, options: Any = None) -> int:
        self._operators.append(new_operator(self._model, name, version, options, inputs, [output]))
        return output

    def _constant(self, values: Array, index: int, role: str) -> int:
        twin = self._like(index, role)
        self._tensors[twin].shape, self._tensors[twin].shapeSignature = list(values.shape), None
        store(self._model, self._tensors[twin], values.astype(np.float32))
        return twin

    def _like(self, index: int, role: str) -> int:
        tensor = self._tensors[index]
        twin = schema.TensorT(tensor.shape, FLOAT32, name=f"{text(tensor.name).split(';')[0]}/{role}_{index}")
        twin.shapeSignature, twin.hasRank = tensor.shapeSignature, tensor.hasRank
        self._tensors.append(twin)
        return len(self._tensors) - 1


def _range(tensor: Any) -> tuple[float, float]:
    limits, scale = np.iinfo(TYPE_NAMES[tensor.type]), float(tensor.quantization.scale[0])
    [zero, *_] = items(tensor.quantization.zeroPoint) or [0]
    return (limits.min - zero) * scale, (limits.max - zero) * scale
