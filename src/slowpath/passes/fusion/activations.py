"""A PReLU or leaky ReLU that is spelled out in several ops, as one.

However it is spelled, each step is a function of one tensor with one slope above zero and one below.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from slowpath.graph.mutable import Lowering
from slowpath.graph.view import Graph, Op, Tensor
from slowpath.passes.fusion.products import scaled_operand
from slowpath.passes.pattern import pattern

LONGEST_SPELLING = 6  # ops from the input to the result
UNARY = {"relu": lambda x: np.maximum(x, 0), "abs": np.abs, "neg": np.negative}
BINARY = {"add": np.add, "sub": np.subtract, "maximum": np.maximum, "minimum": np.minimum}
SCALING = {"mul": np.multiply, "div": np.divide}
STEPS = (*UNARY, *BINARY, *SCALING)


@dataclass(frozen=True)
class PiecewiseLinear:
    """A function of `source`, by its values at 1 and at -1."""

    source: Tensor
    above: Any = 1.0
    below: Any = -1.0


@pattern(*BINARY)
def as_one_activation(view: Graph, op: Op) -> Lowering | None:
    # The nearest source that explains the result: a further one may lie behind another activation.
    found = next(filter(None, (_of_op(op, source, LONGEST_SPELLING) for source in _sources(op))), None)
    if not found or np.any(found.above != 1):
        return None
    x, slopes, shape = found.source, -np.asarray(found.below), op.output.shape
    if not shape or not np.isfinite(slopes).all() or not slopes.any() or np.all(slopes == 1):
        return None
    if np.ptp(slopes) == 0:
        return lambda graph: graph.emit("leaky_relu", [graph.read(x)], alpha=float(slopes.flat[0]))
    if slopes.size == slopes.shape[-1] == shape[-1] and "prelu" in view.capabilities.operations:
        return lambda graph: graph.emit("prelu", [graph.read(x), graph.constant(slopes.ravel(), "float32")])
    return None


def _sources(last: Op) -> list[Tensor]:
    found, level = {}, [last]
    for _ in range(LONGEST_SPELLING):
        tensors = dict.fromkeys(each for op in level for each in op.inputs if each.shape == last.output.shape)
        found.update(tensors)
        level = [op for each in tensors if (op := each.made_by(*STEPS))]
    return [each for each in found if any(reader is not each.consumers[0] for reader in each.consumers)]


def _of_tensor(tensor: Tensor, source: Tensor, depth: int) -> PiecewiseLinear | None:
    if tensor is source:
        return PiecewiseLinear(source)
    if (values := tensor.values) is not None:
        return None if values.any() else PiecewiseLinear(source, 0.0, 0.0)
    op = tensor.made_by(*STEPS, alone=True) if depth > 0 and tensor.dtype == "float32" else None
    return _of_op(op, source, depth - 1) if op else None


def _of_op(op: Op, source: Tensor, depth: int) -> PiecewiseLinear | None:
    if op.activation not in (None, "RELU"):
        return None
    if op.operation in SCALING:
        x, values = scaled_operand(op)
        if values is None or not (part := _of_tensor(x, source, depth)):
            return None
        with np.errstate(all="ignore"):
            ends = [SCALING[op.operation](end, values) for end in (part.above, part.below)]
    else:
        parts = [part for each in op.inputs if (part := _of_tensor(each, source, depth))]
        if len(parts) < len(op.inputs):
            return None
        function: Any = (UNARY | BINARY)[op.operation]
        ends = [function(*(each.above for each in parts)), function(*(each.below for each in parts))]
    return PiecewiseLinear(source, *([np.maximum(end, 0) for end in ends] if op.activation else ends))
