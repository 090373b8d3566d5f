"""Which runtime release a file needs. The figures are from tensorflow/lite/tools/versioning."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from slowpath.formats.litert.flatbuffer import items, op_type, text
from slowpath.graph.mutable import Recipe, Value
from slowpath.results.findings import Tradeoff

Release = tuple[int, ...]

# The first release to run each version of an op, from version 1 up.
FIRST_RELEASES = {
    **dict.fromkeys(["ADD", "MUL", "RELU", "RELU6", "RELU_N1_TO_1", "RESHAPE"], "1.5.0"),
    **dict.fromkeys(["DIV", "SQUEEZE", "SUB"], "1.6.0"),
    **dict.fromkeys(["EXPAND_DIMS", "SHAPE"], "1.10.0"),
    **dict.fromkeys(["MAXIMUM", "MINIMUM", "SLICE"], "1.14.0"),
    "BATCH_MATMUL": "2.3.0",
    "CONCATENATION": "1.5.0 1.14.0 2.3.0",
    "CONV_2D": "1.5.0 1.14.0 1.14.0 2.3.0 2.4.0 2.9.0",
    "CONV_3D": "2.5.0",
    "CONV_3D_TRANSPOSE": "2.6.0",
    "DEPTHWISE_CONV_2D": "1.5.0 1.12.0 1.14.0 2.2.0 2.3.0 2.3.0",
    "DEQUANTIZE": "1.13.1 1.14.0 1.15.0 2.2.0 2.7.0",
    "FULLY_CONNECTED": "1.5.0 1.10.0 1.14.0 1.14.0 2.0.0 2.1.0 2.3.0 2.3.0 2.3.0 2.11.0 2.15.0 2.17.0",
    "GATHER": "1.6.0 1.14.0 1.15.0 2.4.0",
    "LEAKY_RELU": "1.13.1",
    "PACK": "1.11.0",
    "PAD": "1.5.0 1.14.0 2.4.0 2.6.0",
    "PRELU": "1.8.0",
    "QUANTIZE": "1.14.0 1.15.0",
    "SQUARE": "1.12.0",
    "STRIDED_SLICE": "1.6.0 1.14.0 2.1.0 2.2.0 2.5.0 2.6.0",
    "TRANSPOSE": "1.6.0 1.14.0 1.15.0 2.3.0 2.4.0 2.12.0",
    "TRANSPOSE_CONV": "1.9.0 2.2.0 2.3.0 2.13.0 2.17.0",
}
# The version that an op needs for the type of its first input, and for that input's rank.
BY_TYPE = {
    "CONCATENATION": {"int8": 2, "int16": 3},
    "CONV_2D": {"int8": 3, "int16": 4},
    "DEPTHWISE_CONV_2D": {"int8": 3, "int16": 5},
    "DEQUANTIZE": {"int8": 2, "int16": 3, "float16": 3},
    "GATHER": {"int8": 2, "int16": 4},
    "PAD": {"int8": 2},
    "STRIDED_SLICE": {"int8": 2},
    "TRANSPOSE": {"int8": 2, "bool": 3, "int16": 5},
}
BY_RANK = {"STRIDED_SLICE": {5: 4}, "TRANSPOSE": {5: 4, 6: 6}}
# For float data and int8 weights: with one scale, and with one for each channel.
HYBRID = {
    "CONV_2D": (2, 5),
    "DEPTHWISE_CONV_2D": (4, 6),
    "FULLY_CONNECTED": (9, 12),
    "TRANSPOSE_CONV": (5, 5),
}
# From 2018. A file that comes to need no later release than this gives nothing up.
OLDEST_IN_USE = (1, 12, 0)


def op_version(name: str, recipe: Recipe, output: Value) -> int:
    """The lowest version that an op may declare."""
    first, weights, options = recipe.inputs[0], recipe.inputs[:2][-1], recipe.options
    per_channel = bool(weights.quantization and weights.quantization.per_channel)
    is_hybrid = name in HYBRID and (output.dtype, weights.dtype) == ("float32", "int8")
    return max(
        BY_TYPE.get(name, {}).get(first.dtype, 1),
        BY_RANK.get(name, {}).get(len(first.shape), 1),
        HYBRID[name][per_channel] if is_hybrid else 1,
        2 if name == "DEPTHWISE_CONV_2D" and options.get("dilations", (1, 1)) != (1, 1) else 1,
        2 if name == "QUANTIZE" and output.dtype == "int16" else 1,
        5 if options.get("keep_num_dims") or (name == "DEQUANTIZE" and per_channel) else 1,
    )


def needed_release(model: Any) -> Release:
    """The later of what the file declares and what its ops are known to need."""
    needs = [_release(text(bytes(items(buffer.data)))) for buffer in _declarations(model)]
    for code in items(model.operatorCodes):
        known = FIRST_RELEASES.get(op_type(code), "").split()[: code.version]
        needs += map(_release, known[-1:])
    return max(needs, default=())


def declare_release(model: Any, before: Release) -> tuple[Tradeoff, ...]:
    """Bring min_runtime_version up to what an edited model needs. `before` is what the original needed."""
    after = needed_release(model)
    for buffer in _declarations(model) if after > before else ():
        buffer.data = np.frombuffer(release_text(after).encode().ljust(16, b"\0"), np.uint8)
    old, new = release_text(before) or "any release", release_text(after)
    given_up = Tradeoff(
        "runtime-version", f"the file then needs TensorFlow Lite {new}, where {old} was enough"
    )
    return (given_up,) if after > max(before, OLDEST_IN_USE) else ()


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
