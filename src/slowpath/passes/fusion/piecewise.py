"""What a run of elementwise ops computes, as a formula for each piece of the number line.

A formula is the coefficients of 1, x, x*x and exp(x). An array of them is [channels..., cells, 4]. The cells
are the pieces with the knots between them, and then one for a NaN. A flag is a formula that is 0 or 1.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from slowpath.graph.view import Array, Op, Tensor

ONE, X, SQUARE, EXP = np.eye(4)
BOUNDS = {"relu": (0, np.inf), "relu6": (0, 6), "relu_n1_to_1": (-1, 1), "relu_0_to_1": (0, 1)}
COMPARISONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("greater", "greater_equal", "less", "less_equal")},
    **{name: getattr(np, name) for name in ("equal", "not_equal")},
}
KINKS = {*BOUNDS, *COMPARISONS, "abs", "sign", "maximum", "minimum", "leaky_relu", "elu"}
STEPS = {
    *(*KINKS, "add", "sub", "mul", "div", "neg", "exp", "expm1", "select", "select_v2", "zeros_like"),
    *("identity", "cast", "logical_and", "logical_or", "logical_not"),
}
MOST_KNOTS, MOST_CHANNELS = 4, 2**16
FURTHEST = 100  # a larger offset rounds x, which some models do on purpose
ROUNDING = 1e-6  # of constants such as 1/6


@dataclass(frozen=True)
class Piecewise:
    """A continuous function. `formulas` is [pieces, 4, channels...]."""

    knots: tuple[float, ...]
    formulas: Array
    hides_nan: bool  # it gives a number for a NaN

    def is_like(self, knots: Sequence[float], *formulas: Array) -> bool:
        if len(knots) != len(self.knots) or self.formulas.ndim > 2:
            return False
        return is_close(self.knots, knots) and is_close(self.formulas, formulas)


class _Unknown(Exception):
    """The function has no such formulas."""


class _NewKnot(Exception):
    """A comparison changes within a piece."""


def is_close(left: Any, right: Any) -> bool:
    return bool(np.allclose(left, right, ROUNDING, 0))


def stored(tensor: Tensor) -> Array | None:
    """A float constant, also behind a broadcast, with one item on each axis along which it does not vary."""
    spread = tensor.made_by("broadcast_to")
    values = (spread.inputs[0] if spread else tensor).values if tensor.dtype == "float32" else None
    if values is None or not values.size:
        return None
    for axis in range(values.ndim):
        first = values.take([0], axis)
        values = first if (values == first).all() else values
    return values.reshape(()) if values.size == 1 else values


def piecewise(source: Tensor, ops: Sequence[Op]) -> Piecewise | None:
    """Of the last op's output. The ops read only `source`, constants and the ops before them."""
    knots: list[float] = []
    with np.errstate(all="ignore"):
        while len(knots) <= MOST_KNOTS:
            try:
                return _Cells(knots).function(source, ops)
            except _NewKnot as found:
                knots = sorted([*knots, found.args[0]])
            except _Unknown:
                break
    return None


class _Cells:
    def __init__(self, knots: Sequence[float]) -> None:
        self.knots, ends = knots, [-np.inf, *knots, np.inf]
        self.lows, self.highs = np.array(ends[:-1]), np.array(ends[1:])
        reach = 1 + 2 * max(map(abs, knots), default=0)
        inside = [(low + high) / 2 for low, high in pairwise([-reach, *knots, reach])]
        self.points = np.array([*sorted([*inside, *knots]), np.nan])

    def function(self, source: Tensor, ops: Sequence[Op]) -> Piecewise:
        known = {source: np.array([*[X] * (len(self.points) - 1), [np.nan] * 4])}
        for op in ops:
            inputs = [known[each] if each in known else self._constant(stored(each)) for each in op.inputs]
            y = self._run(op, *inputs)
            if (np.abs(y[..., 0]) > FURTHEST * np.abs(y[..., 1]))[y[..., 1] != 0].any():
                raise _Unknown
            known[op.output] = self._clip(y, op.activation.lower()) if op.activation else y
        y = known[ops[-1].output]
        pieces, at_knots, knots = y[..., :-1:2, :], y[..., 1:-1:2, :], np.array(self.knots)
        for side in (pieces[..., :-1, :], pieces[..., 1:, :]):
            size = _terms(np.abs(side) + np.abs(at_knots), np.abs(knots), knots)
            if (np.abs(_terms(side - at_knots, knots, knots)) > ROUNDING * size).any():
                raise _Unknown
        formulas = np.moveaxis(pieces, (-2, -1), (0, 1))
        if not np.isfinite(formulas.astype(np.float32)).all():
            raise _Unknown
        if (flat := formulas.reshape(len(formulas), 4, -1)).size and (flat == flat[..., :1]).all():
            formulas = flat[..., 0]
        kept = [at for at in range(len(knots)) if not is_close(formulas[at], formulas[at + 1])]
        hides_nan = not np.isnan(y[..., -1, :]).any(-1).all()
        return Piecewise(tuple(knots[kept].tolist()), formulas[[0, *(at + 1 for at in kept)]], hides_nan)

    def _constant(self, values: Any) -> Array:
        if values is None or np.size(values) > MOST_CHANNELS or np.isnan(values).any():
            raise _Unknown
        return _flat(np.multiply.outer(values, np.ones(len(self.points))))

    def _run(self, op: Op, a: Array, *others: Array) -> Array:
        name, b = op.operation, others[0] if others else self._constant(0)
        if name in COMPARISONS:
            return _flat(COMPARISONS[name](self._sign(a - b), 0))
        if name in BOUNDS:
            return self._clip(a, name)
        ways: dict[str, Callable[[], Array]] = {
            **dict.fromkeys(["identity", "cast"], lambda: a),
            **dict.fromkeys(["mul", "logical_and"], lambda: _product(a, b)),
            **dict.fromkeys(["select", "select_v2"], lambda: np.where(a[..., :1] > 0, b, others[1])),
            "add": lambda: a + b,
            "sub": lambda: a - b,
            "neg": lambda: -a,
            "div": lambda: a / _number(b),
            "zeros_like": lambda: b,
            "logical_or": lambda: np.maximum(a, b),
            "logical_not": lambda: ONE - a,
            "exp": lambda: _exp(a),
            "expm1": lambda: _exp(a) - ONE,
            "elu": lambda: np.where(self._sign(a)[..., None] > 0, a, _exp(a) - ONE),
            "sign": lambda: _flat(self._sign(a)),
            "abs": lambda: self._larger(a, -a),
            "maximum": lambda: self._larger(a, b),
            "minimum": lambda: -self._larger(-a, -b),
            "leaky_relu": lambda: np.where(self._sign(a)[..., None] > 0, a, a * op.options.get("alpha", 0.2)),
        }
        # A cast to a flag is a comparison, and a LEAKY_RELU that is stored without options has no slope.
        if (name == "cast" and op.output.dtype == "bool") or (op.type == "LEAKY_RELU" and not op.options):
            raise _Unknown
        return ways[name]()

    def _clip(self, a: Array, name: str) -> Array:
        if name not in BOUNDS:
            raise _Unknown
        low, high = map(self._constant, BOUNDS[name])
        return -self._larger(-self._larger(a, low), -high)

    def _larger(self, a: Array, b: Array) -> Array:
        sign = self._sign(a - b)[..., None]
        return np.where(np.isnan(sign), np.nan, np.where(sign >= 0, a, b))

    def _sign(self, a: Array) -> Array:
        constant, slope, square, exp = np.moveaxis(a[..., :-1:2, :], -1, 0)
        if square.any() or (slope * exp).any():
            raise _Unknown
        roots = np.where(exp != 0, np.log(-constant / exp), -constant / slope)
        margin = ROUNDING * np.abs(roots)
        if len(new := roots[(roots > self.lows + margin) & (roots < self.highs - margin)]):
            raise _NewKnot(float(new[0]) + 0.0)
        return np.sign(_terms(a, self.points, self.points))


def _terms(formulas: Array, x: Array, exponent: Array) -> Array:
    parts = zip(np.moveaxis(formulas, -1, 0), (1, x, x * x, np.exp(exponent)), strict=True)
    return reduce(np.add, (np.where(factor == 0, 0, factor * term) for factor, term in parts))


def _flat(values: Array) -> Array:
    return np.stack([values.astype(float), *[np.zeros(values.shape)] * 3], -1)


def _number(a: Array) -> Array:
    if a[..., :-1, 1:].any():
        raise _Unknown
    return a[..., :1]


def _product(a: Array, b: Array) -> Array:
    p, q = a[..., :-1, 1:] != 0, b[..., :-1, 1:] != 0
    if (p.any(-1) & q.any(-1) & (p | q)[..., 1:].any(-1)).any():
        raise _Unknown
    first, second = a[..., :1], b[..., :1]
    return np.asarray(a * second + b * first - first * second * ONE + a[..., 1:2] * b[..., 1:2] * SQUARE)


def _exp(a: Array) -> Array:
    if a[..., :-1, 2:].any() or not np.isin(a[..., :-1, 1], (0, 1)).all():
        raise _Unknown
    return np.asarray(np.exp(a[..., :1]) * np.where(a[..., 1:2] == 0, ONE, EXP))
