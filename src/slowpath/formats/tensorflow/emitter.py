"""Writes an operation as a NodeDef, of the ops that TensorFlow 1.15 already had."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from slowpath.formats.tensorflow.nodes import INT32, TYPE_CODES
from slowpath.graph.mutable import Recipe
from slowpath.graph.operations import operation_of
from slowpath.graph.view import Capabilities

# The name of each op's output, and then the attributes that hold its inputs' types.
SIGNATURES = {
    **dict.fromkeys(["AddV2", "Sub", "Mul", "Div", "Maximum", "Minimum", "MulNoNan", "Atan2"], "z T"),
    **dict.fromkeys(["Relu", "Relu6", "LeakyRelu"], "activations T"),
    **dict.fromkeys(["Conv2D", "DepthwiseConv2dNative", "BiasAdd", "BatchMatMulV2"], "output T"),
    **dict.fromkeys(["Identity", "Squeeze", "Pack", "ConcatV2", "Shape"], "output T"),
    **dict.fromkeys(["MaxPool", "AvgPool"], "output T"),
    **dict.fromkeys(["Slice", "StridedSlice"], "output T Index"),
    **dict.fromkeys(["Abs", "Exp", "Log", "Neg", "Square", "Tanh", "Erf", "Sin", "Cos"], "y T"),
    "ExpandDims": "output T Tdim",
    "GatherV2": "output Tparams Tindices Taxis",
    "MatMul": "product T",
    "Pad": "output T Tpaddings",
    "RealDiv": "z T",
    "Reshape": "output T Tshape",
    "Sum": "output T Tidx",
    "Transpose": "y T Tperm",
}
# Div also takes sizes. RealDiv is what Python's / writes, which converters look for in their patterns.
OP_TYPES = {operation_of(name): name for name in SIGNATURES} | {"div": "Div", "real_div": "RealDiv"}
PER_IMAGE_AXIS = ("strides", "dilations", "ksize")
AXIS_IS_AN_INPUT = ("concat", "gather")
CAPABILITIES = Capabilities(OP_TYPES, computes_weights=True)


def describe(node: Any, recipe: Recipe) -> str:
    """Set the attributes of a new node. Returns the name that its op gives to its output."""
    output, *types = SIGNATURES[node.op].split()
    for name, value in zip(types, recipe.inputs, strict=False):
        node.attr[name].type = TYPE_CODES[value.dtype]
    if name := {"ConcatV2": "Tidx", "Shape": "out_type"}.get(node.op, ""):
        node.attr[name].type = INT32
    if node.op in ("Pack", "ConcatV2"):
        node.attr["N"].i = len(recipe.inputs) - (node.op == "ConcatV2")
    set_options(node, recipe.options)
    return output


def set_options(node: Any, options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if isinstance(value, str):
            node.attr[name].s = value.encode()
        elif isinstance(value, bool | int | float):
            setattr(node.attr[name], {bool: "b", int: "i", float: "f"}[type(value)], value)
        else:
            node.attr[name].list.i[:] = [1, *value, 1] if name in PER_IMAGE_AXIS else value
