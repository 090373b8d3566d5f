"""Dynamic-range quantization, by ONNX Runtime's own quantizer."""

from __future__ import annotations

import importlib

import onnx

from .session import import_runtime

# Not Conv, whose dynamic form is slower than float32.
TYPES = ["MatMul", "Gather", "LSTM"]


def layers(path: str, smallest: int) -> list[str]:
    """The nodes that hold at least `smallest` float32 weights."""
    graph = onnx.load(path).graph
    floats = (each for each in graph.initializer if each.data_type == onnx.TensorProto.FLOAT)
    large = {each.name for each in floats if onnx.numpy_helper.to_array(each).size >= smallest}
    return [node.name for node in graph.node if node.op_type in TYPES and large.intersection(node.input)]


def quantize(path: str, names: list[str], target: str) -> None:
    import_runtime()
    quantization = importlib.import_module("onnxruntime.quantization")
    quantization.quantize_dynamic(
        path, target, op_types_to_quantize=TYPES, per_channel=True, nodes_to_quantize=names
    )
