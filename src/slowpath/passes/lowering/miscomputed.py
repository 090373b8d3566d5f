"""Ops that LiteRT's GPU accelerator takes, and then computes wrongly without a word.

A lowering that brought such an op onto the GPU would make a wrong model of a slow one, so these are lowered
as if they were refused. The tests hold each case to the real accelerator.
"""

from __future__ import annotations

from math import prod

import numpy as np

from slowpath.graph.operations import BROADCASTING, UNARY
from slowpath.graph.view import Op, Tensor, downstream
from slowpath.passes.gpu.operands import MISFITS, rank, sizes

LANES = 4  # the values that a GPU keeps together along the last axis

COMMUTING = ("add", "mul", "maximum", "minimum", "equal", "not_equal")


def miscomputed(op: Op) -> str | None:
    """Why the accelerator's result is wrong, if it is known to be."""
    try:
        return _reason(op) if op.inputs and op.outputs else None
    except MISFITS:
        return None


def _reason(op: Op) -> str | None:
    shape = sizes(op.inputs[0])
    match op.operation:
        case "select_v2" if 0 < len(shape) < rank(op.output):
            return "its condition has fewer dimensions than its result"
        case "select" | "select_v2" if any(map(_is_in_float16, op.inputs)):
            return "it chooses among constants that are stored in float16"
        case name if name in BROADCASTING and name != "select_v2":
            return _with_a_constant(op) or _with_two_ranks(op)
        case "pad" | "padv2" | "mirror_pad":
            return _padding(op)
        case "transpose_conv" if op.conv and op.conv.padding == "SAME" and _crops_elsewhere(op):
            return "its SAME padding is worked out from its input's size, and not from its output's"
        case "one_hot" if op.options.get("axis", 0) not in (-1, len(shape)):
            return "its new axis is not the last"
        case "one_hot" if len(shape) not in (1, 2):
            return "its indices are neither a list nor a matrix"
        case "one_hot" if not all(each.read and each.dtype == "float32" for each in op.inputs[2:]):
            return "its two values are not stored in float32"
        case "topk_v2" if shape[-1] % LANES:
            return f"its last axis is no multiple of {LANES}"
        case "split" | "split_v" if _has_parts_that_meet(op):
            return "an elementwise op reads two of its parts, which the accelerator takes for one"
        case "split" | "split_v" if _is_joined_again(op):
            return "a concatenation joins its parts, which the accelerator takes for no change"
        case "split" | "split_v" | "unpack" if op.output.quantization:
            if not all(each.consumers or each.is_output for each in op.outputs):
                return "nothing reads one of its quantized results, on which the accelerator crashes"
        case "arg_max" if _is_along_odd_channels(op):
            return f"its last axis is no multiple of {LANES}"
        case "reverse_v2" if _is_along_odd_channels(op) and shape[-1] > LANES:
            return f"its last axis is no multiple of {LANES}"
        case "cumsum" if op.options.get("exclusive") or op.options.get("reverse"):
            return "it is exclusive or runs backwards"
        case "cumsum" if (axis := (op.inputs[1].integers or [1])[0]) < 0 or (
            not axis and (len(shape) < 4 or shape[0] == 1)
        ):
            return "its axis is negative, or the first and no batch"
        case "softmax" if len(shape) == 1:
            return "it has one dimension"
        case "conv_2d" if op.inputs[1].quantization and sizes(op.inputs[1])[1:3] == (1, 1):
            if shape[-1] != sizes(op.inputs[1])[-1]:
                return "it is grouped, with a quantized filter of one tap"
        case "fully_connected" if len(shape) == 1 or shape[-1] != sizes(op.inputs[1])[-1]:
            return "its input is not in rows as long as the weights'"
    return None


def _is_in_float16(x: Tensor) -> bool:
    return x.packed.dtype == "float16" and prod(sizes(x)) > 1


def _with_a_constant(op: Op) -> str | None:
    stored = [each for each in op.inputs if each.is_constant]
    if len(stored) != 1 or prod(shape := sizes(stored[0])) == 1:
        return None
    if any(rank(each) < rank(op.output) for each in op.inputs if not each.is_constant):
        return "its constant has more dimensions than its other operand"
    if len(shape) == rank(op.output) and shape[0] > 1:
        return "its constant varies along the first axis"
    if stored[0].dtype == "int32" and stored[0] is op.inputs[0] and op.operation not in COMMUTING:
        return "its first operand is a constant of whole numbers"
    if len(shape) < rank(op.output) and stored[0].dtype in ("int32", "bool"):
        return "its constant is of whole numbers, and has fewer dimensions than its other operand"
    return None


def _with_two_ranks(op: Op) -> str | None:
    ranks = {rank(each) for each in op.inputs if not each.is_constant}
    is_wrong = len(ranks) > 1 and op.inputs[0].quantization
    return "it is quantized, and its operands have different numbers of dimensions" if is_wrong else None


def _padding(op: Op) -> str | None:
    before, after = sizes(op.inputs[0]), sizes(op.output)
    if op.dtype in ("int32", "bool"):
        return f"it pads {op.dtype}"
    if any(each.values is not None and not np.isfinite(each.values).all() for each in op.inputs[2:]):
        return "it pads with a number that is not finite"
    if len(before) == 3 and after[0] > 1:
        return "it has three dimensions, and the first is not 1"
    return "it pads a first axis of size 1" if len(before) == 4 and before[0] == 1 < after[0] else None


def _has_parts_that_meet(op: Op) -> bool:
    """One as an op's second operand, and another as its first, or behind elementwise ops there."""

    def is_elementwise(each: Op, _: object = None) -> bool:
        return each.operation in BROADCASTING or each.operation in (*UNARY, "add_n")

    for y in op.outputs:
        for reader in (each for each in y.consumers if is_elementwise(each) and each.inputs[1:] == [y]):
            first, others = reader.inputs[0], [each for each in op.outputs if each is not y]
            if first in downstream(others, is_elementwise) and not (
                first in others and reader.operation == "mul"
            ):
                return True
    return False


def _is_joined_again(op: Op) -> bool:
    joins = (each for each in op.output.consumers if each.operation == "concat")
    return any(len(each.inputs) == len(op.outputs) > 1 and {*each.inputs} <= {*op.outputs} for each in joins)


def _crops_elsewhere(op: Op) -> bool:
    assert op.conv
    along = zip(
        *(sizes(x)[1:3] for x in (op.conv.data, op.conv.filter, op.output)), op.conv.strides, strict=True
    )
    return any(
        max((size - 1) * stride + taps - wanted, 0) // 2 != max(taps - 1 - (size - 1) % stride, 0) // 2
        for size, taps, wanted, stride in along
    )


def _is_along_odd_channels(op: Op) -> bool:
    shape = sizes(op.inputs[0])
    is_last = any(axis % len(shape) == len(shape) - 1 for axis in op.inputs[1].integers or ())
    return is_last and len(shape) > 1 and shape[-1] % LANES > 0
