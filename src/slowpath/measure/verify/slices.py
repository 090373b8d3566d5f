"""One norm for a whole tensor hides a small channel, such as scores beside boxes in pixels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from slowpath.graph.view import Array

FEWEST_VALUES = 3
# A slice may be off by this many tolerances, and by more if it has so few values that chance made it small.
MARGIN, FOR_CHANCE = 2, 30
ENOUGH_VALUES, WIDEST_MARGIN = 8, 6  # to know a slice's size, which then bounds its error
FEWEST_ALIVE = 8  # with fewer values past a ReLU, a slice's size says nothing of its rounding
ROUNDING = 2e-7  # of the whole tensor's size
FLUSHED = 1e-30  # some kernels turn anything near the denormals to zero
SMALLEST_SCORE = 0.01  # in 16 or 8 bits, a score below this gets a wider margin


@dataclass(frozen=True)
class Limits:
    tolerance: float
    is_rough: bool  # the result rounds more coarsely than float32
    step: float  # between the levels of an integer output
    # How far from the original each value may be for its own sensitivity, which takes runs to learn.
    leeway: Callable[[], Sequence[Array]] = tuple
    usual: Array | None = None  # an ordinary output. A slice that is small only on this input is not small
    slack: float = 0  # a wider tolerance for a slice that still varies


def slice_fault(old: Array, new: Array, limits: Limits) -> str | None:
    """Both are finite, and stack several calls on their first axis. The words follow an output's name."""
    gaps = new - old
    for axis in reversed(range(1, old.ndim)):
        size = old.shape[axis]
        if size < 2 or old.size < size * FEWEST_VALUES:
            continue
        if not (_rms(gaps, axis) > limits.tolerance * _rms(old, axis)).any():
            continue
        # Rare classes share their unit with the common ones, so there the whole tensor's norm is right.
        if limits.is_rough and old.min() >= 0 and _sums_to_one(old, axis, limits):
            continue
        if fault := _fault_along(old, new, axis, limits):
            index, words = fault
            return f"[{', '.join(str(index) if at == axis else ':' for at in range(1, old.ndim))}] {words}"
    return None


def _fault_along(old: Array, new: Array, axis: int, limits: Limits) -> tuple[int, str] | None:
    before, after = (np.moveaxis(each, axis, 0).reshape(old.shape[axis], -1) for each in (old, new))
    values, tolerance = before.shape[1], limits.tolerance
    size, spread, gap = _rms(before, 0), before.std(1), _rms(after - before, 0)
    whole = float(np.sqrt(np.mean(size**2)))
    alive = np.count_nonzero(before, axis=1)
    is_sparse = (alive < FEWEST_ALIVE) & (alive < values)

    # A slice that is near zero but moves as much as the others is no smaller a channel than they are.
    scale = np.maximum(size, whole * spread / (np.sqrt(np.mean(spread**2)) or 1))
    if limits.is_rough:
        is_score = (before.min(1) >= 0) & (before.max(1) <= 1)
        scale = np.where(is_score, np.maximum(scale, min(SMALLEST_SCORE, whole)), scale)
    margin = MARGIN + FOR_CHANCE / values**0.5
    if values >= ENOUGH_VALUES:
        scale = np.minimum(scale, size * WIDEST_MARGIN / margin)
    if limits.usual is not None:
        shares = _rms(limits.usual, axis)
        scale = np.maximum(scale, whole * shares / (np.sqrt(np.mean(shares**2)) or 1))
    scale = np.where(is_sparse, np.maximum(scale, whole), scale)
    allowed = margin * max(tolerance, limits.slack) * scale + ROUNDING * whole + limits.step
    varied = ~is_sparse & (spread > np.maximum(MARGIN * tolerance * size, limits.step + FLUSHED))
    is_erased = varied & (np.ptp(after, axis=1) == 0)
    if not (is_erased | (gap > allowed)).any():
        return None

    leeway = np.max([np.zeros_like(gap), *(_rms(each, axis) for each in limits.leeway())], axis=0)
    if (erased := np.flatnonzero(is_erased & (gap > leeway))).size:
        return int(erased[0]), "varied and is now constant"
    allowed = np.maximum(allowed, leeway) + FLUSHED
    worst = int(np.argmax(gap / allowed))
    if gap[worst] > allowed[worst]:
        return worst, f"is off by {gap[worst] / (size[worst] or whole or 1):.1e}"
    return None


def _sums_to_one(values: Array, axis: int, limits: Limits) -> bool:
    sums = values.sum(axis)
    return bool(np.allclose(sums, sums.mean() if limits.step else 1, rtol=0.1 if limits.step else 0.02))


def _rms(values: Array, axis: int) -> Array:
    axes = list(range(values.ndim))
    return np.asarray(
        np.sqrt(np.einsum(values, axes, values, axes, [axis]) * values.shape[axis] / values.size)
    )
