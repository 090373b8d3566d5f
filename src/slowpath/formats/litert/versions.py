"""Which runtime release a file needs. The figures are from tensorflow/lite/tools/versioning."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from slowpath.formats.litert.flatbuffer import items, op_type, text

Release = tuple[int, ...]

# The first release to run each version of an op, from version 1 up.
FIRST_RELEASES = {
    "ADD": ["1.5.0"],
    "BATCH_MATMUL": ["2.3.0"],
    "CONCATENATION": ["1.5.0", "1.14.0", "2.3.0"],
    "CONV_2D": ["1.5.0", "1.14.0", "1.14.0", "2.3.0", "2.4.0", "2.9.0"],
    "CONV_3D": ["2.5.0"],
    "CONV_3D_TRANSPOSE": ["2.6.0"],
    "DEPTHWISE_CONV_2D": ["1.5.0", "1.12.0", "1.14.0", "2.2.0", "2.3.0", "2.3.0"],
    "DEQUANTIZE": ["1.13.1", "1.14.0", "1.15.0", "2.2.0", "2.7.0"],
    "DIV": ["1.6.0"],
    "EXPAND_DIMS": ["1.10.0"],
    "FULLY_CONNECTED": ["1.5.0", "1.10.0", "1.14.0", "1.14.0", "2.0.0"],
    "GATHER": ["1.6.0", "1.14.0", "1.15.0", "2.4.0"],
    "LEAKY_RELU": ["1.13.1"],
    "MUL": ["1.5.0"],
    "PACK": ["1.11.0"],
    "PAD": ["1.5.0", "1.14.0", "2.4.0", "2.6.0"],
    "RESHAPE": ["1.5.0"],
    "SHAPE": ["1.10.0"],
    "SLICE": ["1.14.0"],
    "SQUEEZE": ["1.6.0"],
    "STRIDED_SLICE": ["1.6.0", "1.14.0", "2.1.0", "2.2.0", "2.5.0", "2.6.0"],
    "SUB": ["1.6.0"],
    "TRANSPOSE": ["1.6.0", "1.14.0", "1.15.0", "2.3.0", "2.4.0", "2.12.0"],
    "TRANSPOSE_CONV": ["1.9.0", "2.2.0", "2.3.0"],
}
DILATED_DEPTHWISE, SLICE_OF_RANK_5 = 2, 4  # op versions
# From 2018. A file that comes to need no later release than this gives nothing up.
OLDEST_IN_USE = (1, 12, 0)


def op_version(name: str, data: str, weights: str | None = None, per_channel: bool = False) -> int:
    """The version that an op must declare, by the types of its first two inputs."""
    if name == "CONV_2D" and data == "float32" and weights == "int8":
        return 5 if per_channel else 2
    if name == "CONV_2D":
        return {"int8": 3, "int16": 4}.get(data, 1)
    if name == "DEPTHWISE_CONV_2D" and data == "float32" and weights == "int8":
        return 6 if per_channel else 4
    if name == "DEPTHWISE_CONV_2D":
        return {"int8": 3, "int16": 5}.get(data, 1)
    if name in ("CONCATENATION", "GATHER"):
        return {"int8": 2, "int16": 4 if name == "GATHER" else 3}.get(data, 1)
    if name == "DEQUANTIZE":
        return 5 if per_channel else {"int8": 2, "int16": 3, "float16": 3}.get(data, 1)
    if name in ("PAD", "STRIDED_SLICE", "TRANSPOSE"):
        return {"int8": 2, "int16": 5 if name == "TRANSPOSE" else 1}.get(data, 1)
    return 1


def needed_release(model: Any) -> Release:
    """The later of what the file declares and what its ops are known to need."""
    needs = [_release(text(bytes(items(buffer.data)))) for buffer in _declarations(model)]
    for code in items(model.operatorCodes):
        known = FIRST_RELEASES.get(op_type(code), [])[: code.version]
        needs += map(_release, known[-1:])
    return max(needs, default=())


def declare_release(model: Any, release: Release) -> None:
    for buffer in _declarations(model):
        buffer.data = np.frombuffer(release_text(release).encode().ljust(16, b"\0"), np.uint8)


def release_text(release: Release) -> str:
    return ".".join(map(str, release))


def _declarations(model: Any) -> list[Any]:
    return [
        model.buffers[each.buffer]
        for each in items(model.metadata)
        if text(each.name) == "min_runtime_version"
    ]


def _release(version: str) -> Release:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))
