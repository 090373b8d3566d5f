"""Ops that the accelerator accepts, and then cannot compile. It gives up the whole file, or crashes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from slowpath.graph.view import Op
from slowpath.passes.gpu.limits import BINARY
from slowpath.passes.gpu.operands import (
    MISFITS,
    bhwc,
    count,
    is_stored,
    operands,
    rank,
    reshapes_its_parts,
    sizes,
)

# The operands that it takes for computed ones, without a look.
_UNCHECKED = {
    (0,): "CUMSUM DEPTHWISE_CONV_2D EMBEDDING_LOOKUP ONE_HOT PRELU UNPACK",
    (1,): "SPLIT",
    (0, 1): "DYNAMIC_UPDATE_SLICE",
}
UNCHECKED = {name: positions for positions, names in _UNCHECKED.items() for name in names.split()}
READS_CONSTANTS = (*BINARY, "SELECT", "SELECT_V2", "CONCATENATION", "PACK", "GATHER")


def failure(op: Op) -> str | None:
    """What happens if the op lands on the GPU."""
    with suppress(*MISFITS):
        return next((f"it cannot compile {what}" for what in _failures(op)), None)
    return None


def _reads_twice(op: Op) -> bool:
    """It can where it copies or reshapes each input first."""
    first = op.inputs[0]
    if op.type == "BATCH_MATMUL":
        return bhwc(first)[0] > 1
    return op.type in ("ADD", "ADD_N", "MUL", "CONCATENATION") or reshapes_its_parts(op)


def _failures(op: Op) -> Iterator[str]:
    inputs = operands(op)
    first, stored = inputs[0], [is_stored(each) for each in inputs]
    if any(stored[at] for at in UNCHECKED.get(op.type, ())) or (op.type == "PACK" and stored == [True]):
        yield f"{op.type} on a constant"
    if op.type in READS_CONSTANTS and any(is_stored(each) and each.dtype == "int16" for each in inputs):
        yield f"{op.type} with a constant in int16"
    computed = [each for each in inputs if not is_stored(each)]
    if len(set(computed)) < len(computed) and not _reads_twice(op):
        yield f"{op.type} with one tensor as two of its inputs"
    if any(not count(each) for each in computed):
        yield f"{op.type} on an empty tensor"
    match op.type:
        case "STABLEHLO_COMPOSITE":
            yield "the composite ops that it accepts"
        case "DEQUANTIZE" if is_stored(op.inputs[0]) and first.dtype != "float16":
            if rank(first) in (2, 3) and sizes(first)[0] > 1:
                yield "DEQUANTIZE on a constant of 2 or 3 dimensions"
        case "SPLIT_V" if any(not bhwc(each)[0] for each in op.outputs):
            yield "SPLIT_V into an empty batch"
        case "TOPK_V2" if sizes(first)[-1] < 4:
            yield "TOPK_V2 among fewer than 4 values"
        case "TRANSPOSE" if min(inputs[1].integers or [0]) < 0:
            yield "TRANSPOSE with a negative axis"
        case "CUMSUM" if (inputs[1].integers or [0])[0] < rank(first) - 4:
            yield "CUMSUM with a negative axis"
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED" if stored[1:] == [True, False]:
            yield f"{op.type} with constant weights and a computed bias"
        case "DEPTHWISE_CONV_2D" if not stored[1] and sizes(first)[3] != sizes(op.output)[3]:
            yield "DEPTHWISE_CONV_2D with computed weights and a depth multiplier"
        case "EMBEDDING_LOOKUP" if rank(inputs[1]) > 2:
            yield "EMBEDDING_LOOKUP in a table that is not a matrix"
        case "ONE_HOT" if not all(stored[2:]):
            yield "ONE_HOT with computed values"
        case "PADV2" if inputs[2].dtype == "int32":
            yield "PADV2 in int32"
        case "PRELU" if bhwc(first)[0] > 1 and count(inputs[1]) != sizes(inputs[1])[-1]:
            yield "PRELU on a batch, with a slope for each value"
        case "SELECT" | "SELECT_V2" if bhwc(first)[0] > 1 == bhwc(op.output)[0]:
            yield f"{op.type} with a condition of fewer dimensions"
