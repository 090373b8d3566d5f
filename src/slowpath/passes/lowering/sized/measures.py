"""Ops that read nothing of a tensor but its shape, as constants."""

from __future__ import annotations

import numpy as np

from slowpath.graph.mutable import Lowering
from slowpath.graph.view import Op
from slowpath.passes.lowering.sized.matching import rank, sized, sizes


@sized("shape", "rank", "zeros_like")
def known_from_the_shape(op: Op) -> Lowering | None:
    x, y = op.inputs[0], op.output
    if y.is_output or y.quantization:  # an output needs an op that writes it
        return None
    values = (
        np.zeros(sizes(x))
        if op.operation == "zeros_like"
        else sizes(x)
        if op.operation == "shape"
        else rank(x)
    )
    return lambda graph: graph.constant(values, y.dtype)
