"""Pads and additions that end up beside a convolution, for a format that fuses them only in other forms."""

from __future__ import annotations

from collections.abc import Sequence

from slowpath.graph.chains import filter_sizes
from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.view import Convolution, Op, Tensor


def fold_pad(graph: MutableGraph, op: Op, data: Value) -> None:
    """A VALID convolution takes the zeros that `data` was padded with as its SAME padding."""
    conv = op.conv
    if data.recipe.operation not in ("pad", "pad_v2") or not conv or not _takes_folds(graph, op):
        return
    x, amounts, *filling = data.recipe.inputs
    if amounts.values is None or any(each.values is None or each.values.any() for each in filling):
        return
    if conv.padding == "VALID" and _is_same(conv, amounts.values.tolist()):
        graph.replace(op, lambda graph: graph.copy(op, [x, graph.read(conv.filter)], padding="SAME")[0])


def as_bias_add(graph: MutableGraph, op: Op, operands: Sequence[Value]) -> list[Value]:
    """The sum of a convolution and one number a channel, as the op that can be fused. Otherwise nothing."""
    for data, bias in (operands, operands[::-1]) if (op.operation, op.dtype) == ("add", "float32") else ():
        conv = data.origin.producer if isinstance(data.origin, Tensor) else None
        size = filter_sizes(conv) if conv and _takes_folds(graph, conv) else None
        if not size or (values := bias.values) is None:
            continue
        if values.ndim <= 4 and values.shape[-1:] == (values.size,) == (size["O"],):
            return [graph.emit("bias_add", [data, graph.constant(values.ravel())])]
    return []


def _takes_folds(graph: MutableGraph, op: Op) -> bool:
    is_plain = op.conv is not None and filter_sizes(op) is not None and not op.conv.channels_first
    return is_plain and not graph.capabilities.fuses and not graph.is_pinned(op)


def _is_same(conv: Convolution, amounts: list[list[int]]) -> bool:
    kernel, padded = conv.filter.fixed_shape, conv.data.shape or (None,) * 4
    if kernel is None or any(amounts[0] + amounts[3]):
        return False
    for axis in (0, 1):
        stride, length, given = conv.strides[axis], padded[1 + axis], amounts[1 + axis]
        if length is None and stride > 1:  # then SAME depends on the input's size
            return False
        last_step = (length - sum(given) - 1) % stride + 1 if length else 1
        total = max((kernel[axis] - 1) * conv.dilations[axis] + 1 - last_step, 0)
        if given != [total // 2, total - total // 2]:
            return False
    return True
