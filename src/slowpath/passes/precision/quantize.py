"""Quantized copies of a .tflite that are fit to ship."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

from slowpath.formats.litert import flatbuffer, versions, weights
from slowpath.formats.litert.flatbuffer import TYPE_NAMES, items, op_type
from slowpath.formats.litert.model import LiteRTModel
from slowpath.results.errors import Reason, Refusal

# For float inputs and int8 weights by channel: the op's version, and the first release that runs it.
HYBRID_VERSIONS = {
    "CONV_2D": (5, (2, 4, 0)),
    "DEPTHWISE_CONV_2D": (6, (2, 3, 0)),
    "FULLY_CONNECTED": (12, (2, 17, 0)),
    "TRANSPOSE_CONV": (5, (2, 17, 0)),
}


def with_int8_weights(model: LiteRTModel, path: Path) -> LiteRTModel:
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


def with_attachments(bare: Path, source: LiteRTModel, path: Path) -> LiteRTModel:
    """LiteRT's quantizer drops the zip of labels that may follow a model."""
    flatbuffer.write(flatbuffer.parse(bare, flatbuffer.map_file(bare)), path, attachments_from=source.path)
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
