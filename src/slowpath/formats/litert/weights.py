"""Throwaway copies of a .tflite with other weights: quantized, back in float, or random."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from slowpath.formats.litert.builder import new_operator
from slowpath.formats.litert.flatbuffer import TYPE_CODES, TYPE_NAMES, has_data, items, op_type, stored_values
from slowpath.graph.view import Array

# The axis of output channels in each op's weights, which are its second input.
CHANNEL_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
SMALLEST_QUANTIZED = 1024  # the converter's own threshold
FLOAT32 = schema.TensorType.FLOAT32


def quantize(model: Any) -> None:
    """Dynamic-range quantization, as Optimize.DEFAULT does it."""
    for subgraph in model.subgraphs:
        readers = Counter(index for op in items(subgraph.operators) for index in items(op.inputs))
        for op in items(subgraph.operators):
            name = op_type(model.operatorCodes[op.opcodeIndex])
            tensor = subgraph.tensors[op.inputs[1]] if name in CHANNEL_AXES else None
            if not tensor or tensor.type != FLOAT32 or not has_data(model, tensor) or tensor.sparsity:
                continue
            values, axis = stored_values(model, tensor), CHANNEL_AXES[name]
            if values.size < SMALLEST_QUANTIZED or readers[op.inputs[1]] > 1:
                continue
            others = tuple(each for each in range(values.ndim) if each != axis)
            scales = np.maximum(np.abs(values).max(others, keepdims=True), 1e-20) / 127
            store(model, tensor, np.round(values / scales).astype(np.int8))
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales.ravel().tolist(), zeroPoint=[0] * scales.size, quantizedDimension=axis
            )
            if name == "FULLY_CONNECTED":
                op.builtinOptions.asymmetricQuantizeInputs = True


def real_values(model: Any, tensor: Any) -> Array:
    """What a stored, quantized tensor stands for."""
    values, parameters = stored_values(model, tensor), tensor.quantization
    axis = parameters.quantizedDimension if values.ndim > 1 else 0
    spread = [-1 if each == axis else 1 for each in range(max(values.ndim, 1))]
    scale, zero = (
        np.reshape(items(each) or [0], spread) for each in (parameters.scale, parameters.zeroPoint)
    )
    return np.asarray((values - zero) * scale, np.float32).reshape(values.shape)


def dequantize(model: Any) -> None:
    """Every quantized tensor becomes float32, the model's inputs and outputs too."""
    for subgraph in model.subgraphs:
        for tensor in items(subgraph.tensors):
            parameters = tensor.quantization
            if not parameters or not items(parameters.scale) or "int" not in TYPE_NAMES[tensor.type]:
                continue
            if has_data(model, tensor):
                store(model, tensor, real_values(model, tensor))
            tensor.type, tensor.quantization = FLOAT32, None
        for index, op in enumerate(items(subgraph.operators)):
            is_conversion = op_type(model.operatorCodes[op.opcodeIndex]) in ("QUANTIZE", "DEQUANTIZE")
            if is_conversion and subgraph.tensors[op.inputs[0]].type == FLOAT32:
                operands = [op.inputs[0], _zero(model, subgraph)]
                subgraph.operators[index] = new_operator(
                    model, "ADD", 1, schema.AddOptionsT(), operands, op.outputs
                )


def randomize(model: Any) -> None:
    """Constants that hold sizes stay; everything that was learned goes."""
    random = np.random.default_rng(0)
    for tensor in (each for subgraph in model.subgraphs for each in items(subgraph.tensors)):
        dtype = TYPE_NAMES[tensor.type]
        is_quantized = bool(tensor.quantization and items(tensor.quantization.scale))
        if not has_data(model, tensor) or not ("float" in dtype or is_quantized):
            continue
        size = len(model.buffers[tensor.buffer].data)
        if dtype in ("float16", "float32", "float64"):
            data = (
                (random.standard_normal(size // np.dtype(dtype).itemsize) / 10).astype(dtype).view(np.uint8)
            )
        else:
            data = (
                np.zeros(size, np.uint8)
                if dtype in ("int32", "int64")
                else random.integers(0, 100, size, np.uint8)
            )
        model.buffers[tensor.buffer] = schema.BufferT(data)


def _zero(model: Any, subgraph: Any) -> int:
    subgraph.tensors.append(schema.TensorT([], FLOAT32, name="zero"))
    store(model, subgraph.tensors[-1], np.zeros(1, np.float32))
    return len(subgraph.tensors) - 1


def store(model: Any, tensor: Any, values: Array) -> None:
    model.buffers.append(schema.BufferT(np.ascontiguousarray(values).reshape(-1).view(np.uint8)))
    tensor.buffer, tensor.type = len(model.buffers) - 1, TYPE_CODES[values.dtype.name]
