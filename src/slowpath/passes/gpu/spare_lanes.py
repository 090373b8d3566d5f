"""A GPU keeps channels in fours, and computes on the spare ones too. Sums rely on those being finite."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from slowpath.graph.view import Op, Tensor
from slowpath.passes.gpu.operands import bhwc, count, rank, sizes
from slowpath.passes.gpu.refusals import refusal

LANES = 4
FURTHEST = 64  # ops to look back
SUMS = ("conv_2d", "transpose_conv", "fully_connected", "batch_matmul", "sum", "mean")
ON_A_LANE: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power},
    **{"maximum": np.fmax, "minimum": np.fmin, "neg": np.negative, "abs": np.abs, "square": np.square},
    **{"log": np.log, "exp": np.exp, "sqrt": np.sqrt, "sin": np.sin, "cos": np.cos},
    "squared_difference": lambda x, y: (x - y) ** 2,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "relu": lambda x: np.fmax(x, 0),
}


def spoiled_inputs(op: Op) -> list[Tensor]:
    """Those that it sums over the channels of, with an infinity or a NaN in a spare one."""
    if op.operation not in SUMS or not op.inputs:
        return []
    if op.operation in ("sum", "mean") and not _is_along_channels(op):
        return []
    if op.operation == "batch_matmul" and bhwc(op.inputs[0])[0] > 1:  # it copies such operands first
        return []
    data = op.inputs[2:3] if op.operation == "transpose_conv" else op.inputs[:1]
    with np.errstate(all="ignore"):
        return [x for x in data if bhwc(x)[3] % LANES and not np.isfinite(_spare(x, {}))]


def _is_along_channels(op: Op) -> bool:
    last = rank(op.inputs[0]) - 1
    return last > 0 and any(axis in (-1, last) for axis in op.inputs[1].integers or ())


def _spare(x: Tensor, known: dict[Tensor, Any]) -> Any:
    """What the spare channels hold. Inputs, and most ops that are not elementwise, leave zeros there."""
    if x not in known:
        known[x], op = np.float32(0), x.producer
        if op and x.dtype == "float32" and not x.is_constant and len(known) < FURTHEST and not refusal(op):
            known[x] = _after(op, known)
    return known[x]


def _after(op: Op, known: dict[Tensor, Any]) -> Any:
    def operand(x: Tensor) -> Any:
        if x.is_constant and count(x) == 1 and x.values is not None:
            return np.float32(x.values.item())
        channels = sizes(x)[-1] if x.is_constant and rank(x) else bhwc(x)[3]
        return np.float32(1) if channels < bhwc(op.output)[3] else _spare(x, known)  # a real value

    if op.operation == "reshape" and bhwc(op.inputs[0]) == bhwc(op.output):
        return _spare(op.inputs[0], known)
    if op.operation not in ON_A_LANE:
        return np.float32(0)
    value = ON_A_LANE[op.operation](*map(operand, op.inputs))
    if op.operation == "pow" and not np.isfinite(value):  # its kernel takes care of zeros
        return np.float32(0)
    return np.clip(np.fmax(value, 0), 0, 6 if op.activation == "RELU6" else None) if op.activation else value
