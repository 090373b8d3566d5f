"""The memory traffic that one run of a light op cannot avoid, whatever its type."""

from __future__ import annotations

import re
from math import prod

from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Kind, Op, Tensor

# These read only the part of their input that they pass on.
SELECTING = re.compile(r"(Strided_?)?Slice|(Resource)?Gather.*|EMBEDDING_LOOKUP.*", re.IGNORECASE)


def bytes_moved(op: Op, shapes: Shapes) -> float | None:
    """None when a tensor has no size in bytes, as for strings and lists, or its shape is unknown."""
    if op.kind in (Kind.CONTROL, Kind.CONSTANT, Kind.SHAPE) or not op.outputs:
        return None
    tensors = op.outputs * 2 if SELECTING.fullmatch(op.type) else [*op.inputs, *op.outputs]
    sizes = [_bytes_of(tensor, shapes) for tensor in tensors if tensor.dtype != "resource"]
    return None if None in sizes else sum(filter(None, sizes)) or None


def _bytes_of(tensor: Tensor, shapes: Shapes) -> float | None:
    sizes, bits = shapes.of(tensor), re.search(r"\d+$", "int8" if tensor.dtype == "bool" else tensor.dtype)
    return None if sizes is None or bits is None else prod(sizes) * int(bits[0]) / 8
