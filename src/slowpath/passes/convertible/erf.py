"""Erf and Erfc. LiteRT has neither, but it has the exact GELU, which is what most of them are there for."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy.polynomial import polynomial

from slowpath.graph.mutable import Lowering, Value
from slowpath.graph.view import LONGEST_PASSAGE, Graph, Op, Tensor
from slowpath.passes.base import Match
from slowpath.passes.convertible.formulas import Math, applied
from slowpath.passes.pattern import pattern

ROUNDING = 1e-6  # between two spellings of one float32 constant
ERF_IS_ONE, ERFC_IS_ZERO = 4.0, 10.5  # from here on, in float32


@dataclass(frozen=True)
class _Gelu:
    """`last` gives outer * gelu(inner * x)."""

    last: Op
    x: Tensor
    inner: float
    outer: float


def gelus(view: Graph) -> Iterator[Match]:
    """Converters know a GELU by a few spellings, so each is given the oldest of those."""
    for op in view.ops:
        if op.operation in ("erf", "erfc") and op.dtype == "float32" and (found := _gelu_around(op)):
            yield Match(found.last, [applied(partial(_gelu, found), found.x)])


@pattern("erf", "erfc")
def anywhere(view: Graph, op: Op) -> Lowering | None:
    return applied(_erf if op.operation == "erf" else _erfc, op.inputs[0])


def outside_gelu(view: Graph) -> Iterator[Match]:
    return (match for match in anywhere(view) if not _gelu_around(match.op))


def erfc_outside_gelu(view: Graph) -> Iterator[Match]:
    return (match for match in outside_gelu(view) if match.op.operation == "erfc")


def _gelu(found: _Gelu, op: Math, x: Value) -> Value:
    def times(value: Value, factor: float) -> Value:
        return value if math.isclose(factor, 1, rel_tol=ROUNDING) else op("mul", value, factor)

    x = times(x, found.inner)
    cumulative = op("add", op("erf", op("real_div", x, math.sqrt(2))), 1.0)
    return times(op("mul", op("mul", x, 0.5), cumulative), found.outer)


def _gelu_around(op: Op) -> _Gelu | None:
    """Any x * (1 + erf(x)), with constant factors anywhere in it."""
    x, steepness = _unscaled(op.inputs[0])
    tensor, slope, offset = (op.output, 1.0, 0.0) if op.operation == "erf" else (op.output, -1.0, 1.0)
    while (reader := tensor.only_reader) and (step := _affine(reader)):
        tensor, slope, offset = reader.output, slope * step[1], offset * step[1] + step[2]
    if reader is None or reader.operation != "mul":
        return None
    same, factor = _unscaled(reader.inputs[reader.inputs[0] is tensor])
    if same is not x or not (
        offset and steepness and math.isclose(abs(slope), abs(offset), rel_tol=ROUNDING)
    ):
        return None
    last = reader
    while (reader := last.output.only_reader) and (step := _affine(reader)) and not step[2]:
        last, factor = reader, factor * step[1]
    inner = math.copysign(math.sqrt(2), slope * offset) * steepness
    return _Gelu(last, x, inner, 2 * factor * offset / inner)


def _unscaled(tensor: Tensor) -> tuple[Tensor, float]:
    """What the tensor is a multiple of, and the factor."""
    factor = 1.0
    for _ in range(LONGEST_PASSAGE):
        step = _affine(tensor.producer) if tensor.producer else None
        if step is None or step[2]:
            break
        tensor, factor = step[0], factor * step[1]
    return tensor, factor


def _affine(op: Op) -> tuple[Tensor, float, float] | None:
    """The x, a and b of an op that gives a * x + b."""
    if op.is_guarded:
        return None
    if op.operation in ("identity", "neg"):
        return op.inputs[0], -1.0 if op.operation == "neg" else 1.0, 0.0
    if op.operation not in ("add", "sub", "mul", "div"):
        return None
    left, right = op.inputs
    if number := _number(right):
        forms = {"add": (1.0, number), "sub": (1.0, -number), "mul": (number, 0.0), "div": (1 / number, 0.0)}
        return left, *forms[op.operation]
    if op.operation != "div" and (number := _number(left)):
        return right, *{"add": (1.0, number), "sub": (-1.0, number), "mul": (number, 0.0)}[op.operation]
    return None


def _number(tensor: Tensor) -> float | None:
    """A stored scalar, also as in tf.sqrt(tf.cast(2.0, x.dtype))."""
    if op := tensor.made_by("sqrt"):
        number = _number(op.inputs[0])
        return math.sqrt(number) if number and number > 0 else None
    if (op := tensor.made_by("cast")) and tensor.dtype == "float32":
        tensor = op.inputs[0]
    values = tensor.values if not tensor.shape else None
    return float(values) if values is not None and values.shape == () and np.isfinite(values) else None


def _erf(op: Math, x: Value) -> Value:
    """tanh(x * P(x * x)), which keeps small values and has no branch."""
    x = op("maximum", op("minimum", x, ERF_IS_ONE), -ERF_IS_ONE)
    return op("tanh", op("mul", x, _horner(op, op("mul", x, x), _erf_terms())))


def _erfc(op: Math, x: Value) -> Value:
    """Above 0 it is t * exp(P(t) - x * x), with t = 2 / (2 + x). 1 - erf(x) would lose that tail."""
    above = op("minimum", op("relu", x), ERFC_IS_ZERO)
    t = op.graph.emit("div", [op.graph.constant(2.0, "float32"), op("add", above, 2.0)], like=above)
    tail = op("mul", t, op("exp", op("sub", _horner(op, t, _erfc_terms()), op("mul", above, above))))
    return op("sub", tail, _erf(op, op("minimum", x, 0.0)))


def _horner(op: Math, x: Value, terms: Sequence[float]) -> Value:
    total = op("mul", x, terms[-1])
    for term in reversed(terms[1:-1]):
        total = op("mul", op("add", total, term), x)
    return op("add", total, terms[0])


@cache
def _erf_terms() -> list[float]:
    """Fitted by least squares, weighted by how much an error shows in the result."""
    x = np.linspace(1e-3, ERF_IS_ONE, 2000)
    erf = np.array([math.erf(each) for each in x])
    return [*map(float, polynomial.polyfit(x * x, np.arctanh(erf) / x, 6, w=x * (1 - erf**2) / erf))]


@cache
def _erfc_terms() -> list[float]:
    t = np.linspace(2 / (2 + ERFC_IS_ZERO), 1, 2000)
    x = 2 / t - 2
    return [*map(float, polynomial.polyfit(t, np.log([math.erfc(each) for each in x] / t) + x * x, 9))]
