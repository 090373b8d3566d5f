"""Additions, scalings and batch normalization, read as one weighted sum."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from slowpath.graph.operations import BATCH_NORMS
from slowpath.graph.view import Array, Op, Tensor

LINEAR = ("add", "sub", "mul", "div", "neg", "bias_add", *BATCH_NORMS)
MOST_OPS = 16
# Past these, a reordered sum loses digits: a mask of -1e9 must be added only where it applies.
LARGEST_SHIFT, LARGEST_SCALE = 300, 1e6
ONE, ZERO = np.ones(1), np.zeros(1)
Terms = list[tuple[Tensor, Array]]


@dataclass
class Sum:
    """Each term times its scale, plus `shift`. These hold one number, or one for each channel."""

    terms: dict[Tensor, Array] = field(default_factory=dict)
    shift: Array = field(default_factory=lambda: ZERO)
    shifts: int = 0  # how many ops add a constant
    ops: list[Op] = field(default_factory=list)  # the last one first


def sum_at(last: Op) -> Sum | None:
    """What `last` computes before its activation, with the ops whose results only it needs."""
    found, pending = Sum(), [(last, ONE)]
    if not _read(last):
        return None
    while pending:
        op, factor = pending.pop()
        terms, shift = _read(op) or ([], ZERO)
        if (
            len({each.size for each in (factor, shift, found.shift, *(scale for _, scale in terms))} - {1})
            > 1
        ):
            return None
        found.ops.append(op)
        found.shift, found.shifts = found.shift + factor * shift, found.shifts + bool(shift.any())
        if not np.abs(factor * shift).max() <= LARGEST_SHIFT:
            return None
        for tensor, scale in terms:
            inner = tensor.made_by(*LINEAR, alone=True) if len(found.ops) + len(pending) < MOST_OPS else None
            if inner and not inner.activation and tensor.shape == last.output.shape and _read(inner):
                pending.append((inner, factor * scale))
            elif len({found.terms.get(tensor, ZERO).size, (factor * scale).size} - {1}) > 1:
                return None
            else:
                found.terms[tensor] = found.terms.get(tensor, ZERO) + factor * scale
    # A term that cancels would still have made NaN of an infinity.
    is_sound = all(each.any() and np.abs(each).max() < LARGEST_SCALE for each in found.terms.values())
    return found if is_sound else None


def _read(op: Op) -> tuple[Terms, Array] | None:
    name = op.operation
    if name not in LINEAR or op.dtype != "float32" or op.is_guarded or not op.inputs:
        return None
    if op.options.get("data_format", "NHWC") != "NHWC":
        return None
    x = op.inputs[0]
    if name in BATCH_NORMS:
        return _batch_norm(op)
    if name == "neg":
        return [(x, -ONE)], ZERO
    other = op.inputs[-1]
    first, second = _by_channel(x, other), _by_channel(other, x)
    sign = -ONE if name == "sub" else ONE
    if first is not None and second is not None:
        return None
    if name == "mul":
        data, scale = (other, first) if second is None else (x, second)
        return None if scale is None else ([(data, scale)], ZERO)
    if name == "div":
        return ([(x, 1 / second)], ZERO) if second is not None and second.all() else None
    if second is not None:
        return [(x, ONE)], sign * second
    if first is not None:
        return [(other, sign)], first
    return None if name == "bias_add" else ([(x, ONE), (other, sign)], ZERO)


def _batch_norm(op: Op) -> tuple[Terms, Array] | None:
    stored = [values.astype(float) for each in op.inputs[1:] if (values := each.values) is not None]
    has_more_readers = any(each.consumers or each.is_output for each in op.outputs[1:])
    if op.options.get("is_training", True) or has_more_readers or len(op.output.ref or ()) > 1:
        return None
    if len(stored) != 4 or len({each.shape for each in stored}) > 1:
        return None
    gamma, beta, mean, variance = stored
    spread = variance + op.options.get("epsilon", 1e-4)
    if not spread.size or not (spread > 0).all():
        return None
    scale = gamma / np.sqrt(spread)
    return [(op.inputs[0], scale)], beta - mean * scale


def _by_channel(constant: Tensor, data: Tensor) -> Array | None:
    """Its values, if they are finite, lie along the last axis, and add no axis to `data`."""
    shape = constant.fixed_shape
    if shape is None or any(size != 1 for size in shape[:-1]) or (values := constant.values) is None:
        return None
    rank = len(data.shape) if data.shape is not None else int(values.size > 1)
    is_fit = values.size and values.ndim <= rank and np.isfinite(values).all()
    return values.astype(float).ravel() if is_fit else None
