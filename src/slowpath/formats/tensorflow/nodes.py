"""Facts about one NodeDef: its attributes, its outputs' types, and a constant's values."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from slowpath.graph.view import Array, Shape

FLOAT, INT32, INT64, BOOL, BFLOAT16, HALF = 1, 3, 9, 10, 14, 19
MUST_COMPILE = "_XlaMustCompile"
REF_OFFSET = 100
TYPE_NAMES = {
    FLOAT: "float32",
    2: "float64",
    INT32: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: "string",
    8: "complex64",
    INT64: "int64",
    BOOL: "bool",
    BFLOAT16: "bfloat16",
    17: "uint16",
    18: "complex128",
    HALF: "float16",
    20: "resource",
    21: "variant",
    22: "uint32",
    23: "uint64",
}
TYPE_CODES = {name: code for code, name in TYPE_NAMES.items()}
VALUE_FIELDS = {
    "uint32": "uint32_val",
    "uint64": "uint64_val",
    "float32": "float_val",
    "float64": "double_val",
    "int64": "int64_val",
    "bool": "bool_val",
}
COMPARISONS = {
    "Equal",
    "NotEqual",
    "Greater",
    "GreaterEqual",
    "Less",
    "LessEqual",
    "IsNan",
    "IsInf",
    "IsFinite",
}
DEFAULT_OUTPUT_TYPES = {"ArgMax": INT64, "ArgMin": INT64, "Where": INT64, "Shape": INT32, "Size": INT32}
DEFAULT_OUTPUT_TYPES |= dict.fromkeys(
    ["ResizeBilinear", "ResizeBicubic", "ResizeArea", "CropAndResize"], FLOAT
)


def type_name(code: int) -> str:
    return TYPE_NAMES.get(code % REF_OFFSET, "unknown")


def attribute(node: Any, name: str, default: Any = None) -> Any:
    """The value of an attribute. Indexing `node.attr` would add the missing ones."""
    field = node.attr[name].WhichOneof("value") if name in node.attr else None
    return getattr(node.attr[name], field) if field else default


def integers(node: Any, name: str) -> list[int]:
    return list(node.attr[name].list.i) if name in node.attr else []


def shape_of(proto: Any) -> Shape | None:
    return None if proto.unknown_rank else tuple(None if dim.size < 0 else dim.size for dim in proto.dim)


def declared_shapes(node: Any, name: str = "_output_shapes") -> list[Shape | None]:
    return [shape_of(shape) for shape in node.attr[name].list.shape] if name in node.attr else []


def output_arguments(node: Any, op_def: Any) -> dict[str, list[int]]:
    """The types of the node's outputs, grouped by the names that a function's body refers to them by."""
    defaults = {each.name: each.default_value for each in op_def.attr}

    def value(name: str) -> Any:
        return node.attr[name] if name in node.attr else defaults[name]

    def types(argument: Any) -> list[int]:
        if argument.type_list_attr:
            return list(value(argument.type_list_attr).list.type)
        one = value(argument.type_attr).type if argument.type_attr else argument.type
        return [one] * (value(argument.number_attr).i if argument.number_attr else 1)

    return {argument.name: types(argument) for argument in op_def.output_arg}


def output_types(node: Any, op_defs: Mapping[str, Any]) -> list[int]:
    """Exact when the op's definition is at hand. A bare GraphDef has none, and gets the usual pattern."""
    if node.op in op_defs:
        return [code for group in output_arguments(node, op_defs[node.op]).values() for code in group]
    if node.op in COMPARISONS:
        return [BOOL]
    for name in ("Tout", "DstT", "output_type", "out_type", "dtype", "Tparams", "T"):
        found = attribute(node, name)
        if name == "dtype" and node.op in DEFAULT_OUTPUT_TYPES:
            return [DEFAULT_OUTPUT_TYPES[node.op]]
        if isinstance(found, int):
            count = attribute(node, "num_split") or attribute(node, "num") or 1
            return [found, INT32] if node.op == "TopKV2" else [found] * count
        if found is not None:
            return list(found.type)
    return [0]


def tensor_values(proto: Any) -> Array:
    """A TensorProto of a type that NumPy has, as an array."""
    name, shape = type_name(proto.dtype), [dim.size for dim in proto.tensor_shape.dim]
    content = proto.tensor_content
    if content:
        values: Array = np.frombuffer(content, name)
    elif proto.dtype == HALF:
        values = half_bits(proto).view(name)
    else:
        values = np.array(getattr(proto, VALUE_FIELDS.get(name, "int_val")), name)
    return _repeat_last(values, prod(shape)).reshape(shape)


def half_bits(proto: Any) -> Array:
    return np.array(proto.half_val, np.int64).astype(np.uint16)


def _repeat_last(values: Array, size: int) -> Array:
    if not values.size:
        return np.zeros(size, values.dtype)
    return values if values.size == size else np.pad(values, (0, size - values.size), mode="edge")


def new_node(nodes: Any, name: str, op: str, inputs: list[str], **types: int) -> Any:
    """Append a node whose attributes are all types."""
    node = nodes.add(name=name, op=op, input=inputs)
    for key, code in types.items():
        node.attr[key].type = code
    return node


def set_constant(node: Any, values: Array) -> None:
    tensor = node.attr["value"].tensor
    node.attr["dtype"].type = tensor.dtype = TYPE_CODES[values.dtype.name]
    set_shape(tensor.tensor_shape, values.shape)
    tensor.tensor_content = values.tobytes()


def set_shape(proto: Any, shape: Shape | None) -> None:
    proto.SetInParent()
    proto.unknown_rank = shape is None
    for size in shape or ():
        proto.dim.add(size=-1 if size is None else size)


def data_type_attributes(op_type: str) -> tuple[str, ...]:
    return ("Ta", "Tb", "Tout") if op_type == "BatchMatMulV3" else ("T",)


def must_compile(attributes: Any) -> bool:
    return MUST_COMPILE in attributes and bool(attributes[MUST_COMPILE].b)
