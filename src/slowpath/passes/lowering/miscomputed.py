"""Ops that LiteRT's GPU accelerator takes, and then computes wrongly without a word.

A lowering that brought such an op onto the GPU would make a wrong model of a slow one, so these are lowered
as if they were refused. The tests hold each case to the real accelerator.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod

import numpy as np

from slowpath.graph.moves import index_of
from slowpath.graph.operations import BROADCASTING, RESIZES, UNARY
from slowpath.graph.view import Op, Tensor, downstream
from slowpath.passes.gpu.fusions import may_be_negative, wrongly_fused
from slowpath.passes.gpu.operands import MISFITS, rank, reshapes_its_parts, sizes
from slowpath.passes.gpu.spare_lanes import LANES, spoiled_inputs

COMMUTING = ("add", "mul", "maximum", "minimum", "equal", "not_equal")


def miscomputed(op: Op) -> str | None:
    """Why the accelerator's result is wrong, if it is known to be."""
    return wrong_alone(op) or _asked(wrongly_fused, op) or _asked(_spoiled, op)


def wrong_alone(op: Op) -> str | None:
    """The reasons that another form of the op itself can mend."""
    return _asked(_reason, op)


def _asked(reason: Callable[[Op], str | None], op: Op) -> str | None:
    try:
        return reason(op) if op.inputs and op.outputs else None
    except MISFITS:
        return None


def _spoiled(op: Op) -> str | None:
    why = f"its channels are no multiple of {LANES}, and a division or logarithm leaves NaN in the spare ones"
    return why if spoiled_inputs(op) else None


def _reason(op: Op) -> str | None:
    shape = sizes(op.inputs[0])
    match op.operation:
        case "select_v2" if 0 < len(shape) < rank(op.output):
            return "its condition has fewer dimensions than its result"
        case "select" | "select_v2" | "pack" if any(
            x.packed.dtype == "float16" != x.dtype for x in op.inputs
        ):
            return "it copies constants that are stored in float16"
        case "pow" if _is_a_whole_power(op.inputs[1]) and may_be_negative(op.inputs[0]):
            return "its power of a negative number is NaN"
        case "leaky_relu" if not 0 <= op.options.get("alpha", 0) <= 1:
            return "its slope is not between 0 and 1"
        case name if name in BROADCASTING and name != "select_v2":
            return _in_whole_numbers(op) or _with_a_constant(op) or _with_two_ranks(op)
        case _ if is_skipped(op):
            return "it changes nothing, so the accelerator takes its input and its result for one tensor"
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
        case "split" | "split_v" | "unpack" if not reshapes_its_parts(op) and _has_parts_that_meet(op):
            return "an elementwise op reads two of its parts, which the accelerator takes for one"
        case "split" | "split_v" | "unpack" if not reshapes_its_parts(op) and _is_joined_again(op):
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
        case "depthwise_conv_2d" if (
            sizes(op.inputs[1])[1:3] == (1, 1) and 1 < shape[-1] < sizes(op.output)[-1]
        ):
            return "it has a depth multiplier, and a filter of one tap"
        case "conv_2d" if not op.inputs[1].is_constant and shape[-1] > sizes(op.inputs[1])[-1]:
            return "it is grouped, with a filter that is computed"
        case "conv_2d" if op.inputs[1].quantization and sizes(op.inputs[1])[1:3] == (1, 1):
            if shape[-1] != sizes(op.inputs[1])[-1]:
                return "it is grouped, with a quantized filter of one tap"
        case "fully_connected" if len(shape) == 1 or shape[-1] != sizes(op.inputs[1])[-1]:
            return "its input is not in rows as long as the weights'"
    return None


def is_skipped(op: Op) -> bool:
    """An op that the accelerator leaves out, where the two tensors have to stay apart."""
    x, y = op.inputs[0], op.output
    if op.operation not in ("concat", "slice", "strided_slice", *RESIZES) or op.activation or x.is_constant:
        return False
    if not x.fixed_shape or (x.shape, x.quantization) != (y.shape, y.quantization):
        return False
    if "slice" in op.operation and not all(
        isinstance(each, slice) and each.step in (None, 1) for each in index_of(op) or [None]
    ):
        return False
    is_at_both_edges = y.is_output and (x.is_output or x.producer is None)
    return is_at_both_edges or any(x in each.inputs for each in y.consumers)


def is_rounded(x: Tensor) -> bool:
    """The accelerator keeps a single stored number in float32."""
    numbers = x.integers if x.dtype == "int32" and prod(sizes(x)) == 1 else None
    return bool(numbers and int(np.float32(numbers[0])) != numbers[0])


def _in_whole_numbers(op: Op) -> str | None:
    if op.dtype == "int32" and op.activation:
        return "it has a fused activation on whole numbers"
    return "its constant is a whole number that float32 rounds" if any(map(is_rounded, op.inputs)) else None


def _is_a_whole_power(exponent: Tensor) -> bool:
    """The accelerator multiplies out squares and cubes."""
    values = exponent.values
    return values is not None and values.size == 1 and values.item() % 1 == 0 and values.item() not in (2, 3)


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
    readers = (each for each in op.output.consumers if not reshapes_its_parts(each))
    joins = (each for each in readers if each.operation in ("concat", "pack"))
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
