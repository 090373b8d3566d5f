"""Which light ops of a quantized .tflite go back to float with the heavy ops beside them."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from slowpath.formats.litert.flatbuffer import TYPE_NAMES, has_data, items, op_type

# Ops whose results never leave the range of their inputs.
KEEP_RANGE = {
    *(
        "RESHAPE",
        "SQUEEZE",
        "EXPAND_DIMS",
        "TRANSPOSE",
        "CONCATENATION",
        "PAD",
        "PADV2",
        "MIRROR_PAD",
        "TILE",
    ),
    *("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "PACK", "UNPACK", "MAXIMUM", "MINIMUM", "REDUCE_MAX"),
    *("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "MEAN"),
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
}
# Ops that mean the same in float32, with the same options.
LIGHT = KEEP_RANGE | {
    *("ADD", "SUB", "MUL", "SUM", "SQUARED_DIFFERENCE", "ABS", "RSQRT", "EXP", "SOFTMAX", "LOG_SOFTMAX"),
    *("RELU", "RELU6", "RELU_N1_TO_1", "LEAKY_RELU", "PRELU", "HARD_SWISH", "LOGISTIC", "TANH", "GELU"),
}
IN_INTEGERS, AT_FLOAT_EDGE, AT_CHOSEN_OP = range(3)


def is_quantized(tensor: Any) -> bool:
    has_scale = tensor.quantization is not None and bool(items(tensor.quantization.scale))
    return has_scale and TYPE_NAMES[tensor.type] in ("int8", "uint8", "int16")


def with_light_ops(model: Any, subgraph: Any, heavy: set[int]) -> set[int]:
    """`heavy`, and the ops on a way from one of them to another or to float. All are indices of ops."""
    tensors, operators = subgraph.tensors, subgraph.operators
    types = [op_type(model.operatorCodes[op.opcodeIndex]) for op in operators]
    reads = [
        [
            at
            for at in items(op.inputs)
            if at >= 0 and is_quantized(tensors[at]) and not has_data(model, tensors[at])
        ]
        for op in operators
    ]
    light = {
        at
        for at, op in enumerate(operators)
        if types[at] in LIGHT
        and reads[at]
        and all(is_quantized(tensors[index]) for index in items(op.outputs))
    }

    def mark(at: int, edge: str, neighbours: list[int]) -> int:
        if at in heavy:
            return AT_CHOSEN_OP
        if types[at] == edge and not neighbours:
            return AT_FLOAT_EDGE
        return max(neighbours, default=IN_INTEGERS) if at in light or types[at] == "QUANTIZE" else IN_INTEGERS

    starts: dict[int, int] = defaultdict(int)  # by tensor, where the light ops before it lead
    for at, op in enumerate(operators):
        before = [starts[index] for index in reads[at]]
        found = mark(at, "QUANTIZE", before if all(before) else [IN_INTEGERS])
        starts.update(dict.fromkeys(items(op.outputs), found))

    chosen = set(heavy)
    ends: dict[int, int] = defaultdict(int)  # the same for the ops after it
    for at, op in reversed(list(enumerate(operators))):
        outputs = [index for index in items(op.outputs) if is_quantized(tensors[index])]
        found = mark(at, "DEQUANTIZE", [ends[index] for index in outputs])
        if at in light:
            sides = (starts[outputs[0]], found)
            # XNNPACK takes no op in int16, so there float gains even with integers on one side.
            if AT_CHOSEN_OP in sides and (all(sides) or TYPE_NAMES[tensors[outputs[0]].type] == "int16"):
                chosen.add(at)
            elif not all(sides):
                continue
        for index in reads[at]:
            ends[index] = max(ends[index], found)
    return chosen
