"""Quantized ops back in float32, for those whose integer kernels are the slower ones."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from slowpath.formats.litert.unquantize import InFloat
from slowpath.graph.view import Op, Tensor
from slowpath.measure.verify.outputs import PRECISION_CHANGE
from slowpath.passes.base import Pass
from slowpath.passes.pattern import op_pass
from slowpath.results.errors import Reason, Refusal

EIGHT_BITS = ("int8", "uint8")


def data_of(op: Op) -> Tensor:
    return op.conv.data if op.conv else op.inputs[0]


def obstacle(op: Op) -> str | None:
    """Why a quantized heavy op cannot be put back in float."""
    data, weights = data_of(op), op.inputs[1]
    bias = op.conv.bias if op.conv else next(iter(op.inputs[2:]), None)
    if weights.dtype not in (*EIGHT_BITS, "int16") or not weights.quantization:
        return f"Its weights are packed as {weights.dtype}."
    if data.dtype == "float32" and (weights.dtype != "int8" or weights.read is None):
        return "Its dynamic-range weights are not stored as int8."
    if data.dtype != "float32" and not all(
        each.quantization and each.dtype in (*EIGHT_BITS, "int16") for each in (data, op.outputs[0])
    ):
        return "Its input and its output are not both quantized."
    if bias and bias.dtype != "float32" and bias.read is None:
        return "Its bias is computed at run time."
    return None


def added_bytes(ops: Sequence[Op]) -> int:
    """About what the file gains: three bytes for each stored 8-bit weight."""
    return 3 * sum(prod(each.fixed_shape or ()) for each in {op.inputs[1] for op in ops} if each.read)


def back_to_float(ops: Sequence[Op]) -> list[Pass]:
    """Rivals. The second stays within the tolerance where 8-bit rounding is itself past it."""

    def rewrite(name: str, how: InFloat) -> Pass:
        def forms(op: Op) -> list[InFloat]:
            if reason := obstacle(op):
                raise Refusal(Reason.UNSUPPORTED, reason)
            return [how]

        # No int16 kernel comes near float, and to time each alone would use up the budget.
        is_settled = all(data_of(op).dtype == "int16" for op in ops)
        return op_pass(name, PRECISION_CHANGE, tuple(ops), forms, as_one_group=is_settled)

    rivals = [rewrite("back-to-float", InFloat())]
    if any(data_of(op).dtype in EIGHT_BITS for op in ops):
        rivals.append(rewrite("back-to-float-with-rounding", InFloat(keeps_rounding=True)))
    return rivals
