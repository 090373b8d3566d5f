"""Quantized copies of a .tflite that are fit to ship."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from slowpath.formats.litert import flatbuffer, versions, weights
from slowpath.formats.litert.flatbuffer import TYPE_NAMES, items, op_type
from slowpath.formats.litert.model import LiteRTModel
from slowpath.formats.model import GetWorker, Model
from slowpath.graph.view import Array
from slowpath.measure.verify.outputs import EXACT
from slowpath.passes.base import Pass, by_format
from slowpath.results.errors import Reason, Refusal
from slowpath.worker.protocol import save_arrays

# Quantization claims no tolerance of its own. Only one that the user gives can admit its error.
TOLERANCE = EXACT

# For float inputs and int8 weights by channel: the op's version, and the first release that runs it.
HYBRID_VERSIONS = {
    "CONV_2D": (5, (2, 4, 0)),
    "DEPTHWISE_CONV_2D": (6, (2, 3, 0)),
    "FULLY_CONNECTED": (12, (2, 17, 0)),
    "TRANSPOSE_CONV": (5, (2, 17, 0)),
}


def dynamic_range_quantization() -> Pass:
    return Pass("int8-weights", TOLERANCE, by_format({LiteRTModel: _with_int8_weights}))


def dequantized_weights() -> Pass:
    """Inputs and outputs become float32 too, so the result is for timing and not for shipping."""

    def write(model: LiteRTModel, path: Path, get_worker: GetWorker) -> Model:
        return model.edited_copy(weights.dequantize, path)

    return Pass("dequantized-weights", TOLERANCE, by_format({LiteRTModel: write}))


def int8_quantization(signature: str, samples: Sequence[Mapping[str, Array]]) -> Pass:
    """Weights and activations, with ranges calibrated on `samples`."""

    def write(model: LiteRTModel, path: Path, get_worker: GetWorker) -> Model:
        inputs = [str(path.with_suffix(f".{number}.npz")) for number in range(len(samples))]
        for each, feeds in zip(inputs, samples, strict=True):
            save_arrays(each, dict(feeds))
        bare = path.with_suffix(".calibrated")
        request = {
            "source": model.source(bare),
            "signature": signature,
            "inputs": inputs,
            "target": str(bare),
        }
        get_worker().job("litert.quantizer", "quantize", "quantizing the model", **request)
        # The quantizer drops the zip of labels that may follow a model.
        flatbuffer.write(flatbuffer.parse(bare), path, attachments_from=model.path)
        return LiteRTModel(path)

    return Pass("int8", TOLERANCE, by_format({LiteRTModel: write}))


def _with_int8_weights(model: LiteRTModel, path: Path, get_worker: GetWorker) -> Model:
    tree = flatbuffer.parse(model.path, flatbuffer.map_file(model.path))
    before = _hybrid_ops(tree)
    weights.quantize(tree)
    changed = [op for op in _hybrid_ops(tree) if op not in before]
    if not changed:
        raise Refusal(Reason.UNSUPPORTED, "It has no large float32 weights to quantize.")
    release = versions.needed_release(tree)
    for index in {op.opcodeIndex for op in changed}:
        code = tree.operatorCodes[index] = copy.copy(tree.operatorCodes[index])
        version, needs = HYBRID_VERSIONS[op_type(code)]
        code.version, release = max(code.version, version), max(release, needs)
    versions.declare_release(tree, release)
    _free_unread_buffers(tree)
    flatbuffer.write(tree, path, attachments_from=model.path)
    return LiteRTModel(path)


def _hybrid_ops(tree: Any) -> set[Any]:
    return {
        op
        for subgraph in tree.subgraphs
        for op in items(subgraph.operators)
        if op_type(tree.operatorCodes[op.opcodeIndex]) in HYBRID_VERSIONS
        and TYPE_NAMES[subgraph.tensors[op.inputs[1]].type] == "int8"
    }


def _free_unread_buffers(tree: Any) -> None:
    held = {tensor.buffer for subgraph in tree.subgraphs for tensor in items(subgraph.tensors)}
    held |= {entry.buffer for entry in items(tree.metadata)}
    for index in set(range(len(tree.buffers))) - held:
        tree.buffers[index] = type(tree.buffers[index])()
