"""Ops that the accelerator accepts, and then cannot compile. It gives up the whole file, or crashes."""

from __future__ import annotations

from slowpath.graph.view import Op
from slowpath.passes.gpu.operands import MISFITS, is_stored, operands, rank, sizes


def failure(op: Op) -> str | None:
    """Only if the op lands on the GPU."""
    try:
        return _failure(op)
    except MISFITS:
        return None


def _failure(op: Op) -> str | None:
    inputs = operands(op)
    match op.type:
        case "DEQUANTIZE" if is_stored(op.inputs[0]) and op.inputs[0].dtype != "float16":
            if rank(op.output) in (2, 3) and sizes(op.output)[0] > 1:
                return "it cannot unpack a quantized constant of 2 or 3 dimensions"
        case "TRANSPOSE" if min(inputs[1].integers or [0]) < 0:
            return "it crashes on a negative axis in a TRANSPOSE"
    return None
