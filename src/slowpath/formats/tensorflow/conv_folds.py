"""Pads and additions that end up beside a convolution, in the forms that TensorFlow runs as part of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from slowpath.formats.tensorflow.nodes import BFLOAT16, FLOAT, attribute, set_constant, tensor_values
from slowpath.formats.tensorflow.scope import Scope, node_name
from slowpath.graph.view import Array, Convolution, Kind, Op


def fold_pad(scope: Scope, op: Op, pads: Collection[str]) -> None:
    """Zeros before a VALID convolution as its SAME padding, if it reads one of the nodes that `pads` names.

    The pad stays, for any other reader.
    """
    if op.kind not in (Kind.CONV, Kind.DEPTHWISE_CONV) or not op.conv or op.conv.channels_first:
        return
    node = scope.by_name[op.ref[1]]
    name = node_name(node.input[0])
    if op.conv.padding != "VALID" or name not in pads or scope.by_name[name].op not in ("Pad", "PadV2"):
        return
    pad = scope.by_name[name]
    amounts, *filling = (_constant(scope.by_name.get(node_name(edge))) for edge in pad.input[1:])
    if amounts is None or any(each is None or each.any() for each in filling):
        return
    if _is_same(op.conv, amounts.tolist()):
        node.input[0], node.attr["padding"].s = pad.input[0], b"SAME"


def as_bias_add(scope: Scope, node: Any, convolutions: Mapping[str, Op]) -> bool:
    """Turns the sum of a convolution and one number a channel into a BiasAdd, which Grappler can fuse."""
    if node.op not in ("Add", "AddV2") or attribute(node, "T") != FLOAT:
        return False
    data, bias = sorted(node.input, key=lambda edge: node_name(edge) not in convolutions)
    op, values = convolutions.get(node_name(data)), _constant(scope.by_name.get(node_name(bias)))
    if values is None or not op or not op.conv or op.conv.channels_first or not op.conv.filter.fixed_shape:
        return False
    size = dict(zip(op.conv.filter_layout, op.conv.filter.fixed_shape, strict=True))
    channels = size["O"] * (size["I"] if op.kind is Kind.DEPTHWISE_CONV else 1)
    if values.shape[-1:] != (channels,) or values.size != channels or values.ndim > 4:
        return False
    vector = scope.add(f"{node.name}/bias", "Const", list(scope.by_name[node_name(bias)].input))
    set_constant(vector, values.ravel())
    node.op, node.input[:] = "BiasAdd", [data, scope.edge(vector.name)]
    return True


def _constant(node: Any) -> Array | None:
    is_readable = node is not None and node.op == "Const" and attribute(node, "dtype") != BFLOAT16
    return tensor_values(attribute(node, "value")) if is_readable else None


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
