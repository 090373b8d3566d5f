"""What the formats share in cutting ops out."""

from __future__ import annotations

import numpy as np

from slowpath.formats.model import fixed_value, shape_or_refuse
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Array, Op, Tensor


def value_when_cut(op: Op, tensor: Tensor, shapes: Shapes) -> Array | None:
    """`fixed_value`, for regions and 3-D convolutions too."""
    for reader in op.parts if tensor.dtype == "int32" and not tensor.read else ():
        if reader.volume and tensor is reader.volume.output_shape:
            return np.array(shape_or_refuse(op.outputs[0], shapes), dtype=np.int32)
    return fixed_value(op, tensor, shapes)
