"""One NodeDef as an op of the graph view."""

from __future__ import annotations

from functools import partial
from typing import Any

from slowpath.formats.tensorflow.nodes import (
    attribute,
    declared_shapes,
    integers,
    shape_of,
    tensor_values,
    type_name,
)
from slowpath.graph.view import Convolution, Kind, Op, Shape, Tensor

SAME_SHAPE = {
    "Identity",
    "Enter",
    "Switch",
    "StopGradient",
    "Cast",
    "ReadVariableOp",
    "PlaceholderWithDefault",
}
KINDS = {
    name: kind
    for kind, names in {
        Kind.CONV: "Conv2D Conv3D",
        Kind.DEPTHWISE_CONV: "DepthwiseConv2dNative",
        Kind.TRANSPOSED_CONV: "Conv2DBackpropInput",
        Kind.MATMUL: "MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum",
        Kind.CAST: "Cast",
        Kind.MOVE: "Identity IdentityN Enter Exit Switch Merge NextIteration StopGradient ReadVariableOp "
        "Reshape Squeeze ExpandDims Transpose Slice StridedSlice ConcatV2 Pad PadV2 Split SplitV Unpack Tile "
        "Select SelectV2 ReverseV2 EnsureShape PlaceholderWithDefault TensorListFromTensor TensorListGetItem",
        Kind.GATHER: "Gather GatherV2 ResourceGather",
        Kind.ONE_HOT: "OneHot",
        Kind.SHAPE: "Shape ShapeN Size Rank",
        Kind.STACK: "Pack",
        Kind.CONSTANT: "Const Placeholder VarHandleOp VariableV2 Variable",
    }.items()
    for name in names.split()
}


def describe(op: Op, node: Any) -> None:
    """Fill in what `node` says about `op`, whose edges are already in place."""
    op.kind = KINDS.get(node.op, op.kind)
    compute_type = attribute(node, "T", attribute(node, "Ta"))
    op.dtype = type_name(compute_type) if isinstance(compute_type, int) else None
    for tensor, shape in zip(op.outputs, declared_shapes(node), strict=False):
        tensor.shape = shape
    if op.kind is Kind.CONSTANT:
        _describe_source(op.outputs[0], node)
    elif op.outputs and op.outputs[0].shape is None and op.inputs:
        op.outputs[0].shape = _implied_shape(node, op.inputs)

    attributes: dict[str, Any] = dict(op.attributes)
    if node.op in SAME_SHAPE:
        attributes["same_shape"] = True
    elif node.op == "Einsum":
        attributes["equation"] = attribute(node, "equation").decode()
    elif op.kind is Kind.MATMUL:
        attributes["contracted_axis"] = (
            -1 if attribute(node, "transpose_b") or attribute(node, "adj_y") else -2
        )
    elif op.kind is Kind.GATHER:
        attributes.update(indices=1, axis=_scalar(op.inputs[2]) if node.op == "GatherV2" else 0)
    elif op.is_heavy and node.op != "Conv3D":
        op.conv = _convolution(op, node)
    op.attributes = attributes


def _describe_source(tensor: Tensor, node: Any) -> None:
    """A variable's handle takes the variable's shape, which is what its readers need."""
    if node.op == "Const":
        proto = attribute(node, "value")
        tensor.shape = shape_of(proto.tensor_shape)
        if tensor.dtype.startswith(("int", "uint", "float")):
            tensor.read = partial(tensor_values, proto)
    elif "shape" in node.attr:
        tensor.shape = shape_of(node.attr["shape"].shape)


def _implied_shape(node: Any, inputs: list[Tensor]) -> Shape | None:
    """Frozen graphs often store no shapes. These few steps are what lies between a constant and its user."""
    shape = inputs[0].shape
    if node.op in SAME_SHAPE:
        return shape
    if node.op == "ExpandDims" and shape is not None and (axis := _scalar(inputs[1])) is not None:
        axis %= len(shape) + 1
        return (*shape[:axis], 1, *shape[axis:])
    if node.op == "Reshape" and inputs[1].read:
        return tuple(None if size < 0 else int(size) for size in inputs[1].read().flat)
    return None


def _scalar(tensor: Tensor) -> int | None:
    return int(tensor.read().flat[0]) if tensor.read else None


def _convolution(op: Op, node: Any) -> Convolution:
    transposed = op.kind is Kind.TRANSPOSED_CONV
    channels_first = attribute(node, "data_format") == b"NCHW"
    height = 2 if channels_first else 1
    strides, dilations = integers(node, "strides"), integers(node, "dilations") or [1] * 4
    pads = integers(node, "explicit_paddings")[2 * height :]
    return Convolution(
        data=op.inputs[2 if transposed else 0],
        filter=op.inputs[1],
        filter_layout="HWOI" if transposed else "HWIO",
        strides=(strides[height], strides[height + 1]),
        padding=attribute(node, "padding").decode(),
        dilations=(dilations[height], dilations[height + 1]),
        output_shape=op.inputs[0] if transposed else None,
        channels_first=channels_first,
        explicit_padding=((pads[0], pads[1]), (pads[2], pads[3])) if pads else None,
    )
