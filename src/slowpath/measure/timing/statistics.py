"""From blocks of call times to an estimate, an interval and a verdict. No clock is read here.

Calls in a row are not independent, so the unit is a block's median. Times are averaged as logarithms,
trimmed, because noise multiplies and comes in bursts.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import geometric_mean
from typing import Literal

import numpy as np

from slowpath.results.measurements import Effect, Speedup, Timing

Blocks = Sequence[Sequence[float]]

SAME_WITHIN = 1.05
TRIMMED_SHARE = 0.2
FEWEST_BLOCKS = 3


def estimate(values: Sequence[float]) -> tuple[float, float | None, float | None]:
    """The trimmed geometric mean and its 95% interval (Tukey and McLaughlin's)."""
    from scipy.special import stdtrit

    logs = np.sort(np.log(np.maximum(values, 1e-9)))
    total = len(logs)
    cut = int(TRIMMED_SHARE * total) if total >= 8 else 0
    kept = logs[cut : total - cut]
    centre = float(kept.mean())
    if total < FEWEST_BLOCKS:
        return math.exp(centre), None, None
    squares = np.clip(logs, kept[0], kept[-1]).var() * total
    reach = float(stdtrit(len(kept) - 1, 0.975)) * math.sqrt(squares / (len(kept) * (len(kept) - 1)))
    return math.exp(centre), math.exp(centre - reach), math.exp(centre + reach)


def timing_of(blocks: Blocks) -> Timing:
    calls = np.concatenate(blocks)
    ms, low, high = estimate(_medians(blocks))
    return Timing(ms, low, high, float(np.percentile(calls, 95)), len(calls))


def speedup_of(before: Blocks, after: Blocks) -> Speedup:
    """The blocks come in pairs that ran back to back, so slow drift cancels."""
    old, new = _medians(before), _medians(after)
    ratio, low, high = estimate([first / max(second, 1e-9) for first, second in zip(old, new, strict=True)])
    before_ms = estimate(old)[0]
    return Speedup(ratio, low, high, effect_of(ratio, low, high), before_ms, before_ms / ratio)


def effect_of(ratio: float, low: float | None, high: float | None) -> Effect:
    if low is None or high is None:
        return "unknown"
    clearance = math.sqrt(SAME_WITHIN)
    if ratio > SAME_WITHIN and low > clearance:
        return "faster"
    if ratio < 1 / SAME_WITHIN and high < 1 / clearance:
        return "slower"
    is_close = 1 / SAME_WITHIN <= ratio <= SAME_WITHIN
    return "same" if is_close and low > 1 / SAME_WITHIN**2 and high < SAME_WITHIN**2 else "unknown"


def is_decided(speedup: Speedup) -> bool:
    return speedup.effect != "unknown"


def is_promising(speedup: Speedup) -> bool:
    return speedup.effect in ("faster", "unknown") and speedup.ratio > SAME_WITHIN


def gate_limit(percent: float) -> float:
    """A gate under the width of `same` would fail on the difference between two processes."""
    return max(percent, round(100 * (SAME_WITHIN - 1)))


def gate_verdict(speedup: Speedup, percent: float) -> Literal["pass", "fail", "inconclusive"]:
    """Whether the second side is more than `percent` slower. It takes the whole interval to say either."""
    least_ratio = 1 / (1 + gate_limit(percent) / 100)
    if speedup.low is None or speedup.high is None:
        return "inconclusive"
    return "pass" if speedup.low >= least_ratio else "fail" if speedup.high < least_ratio else "inconclusive"


def combine(repeats: Sequence[Speedup]) -> Speedup:
    """Races in separate pairs of processes. The interval covers all, so one lucky pair decides nothing."""
    ratio = geometric_mean(each.ratio for each in repeats)
    before_ms = geometric_mean(each.before_ms for each in repeats)
    lows = [each.low for each in repeats if each.low is not None]
    highs = [each.high for each in repeats if each.high is not None]
    low, high = (min(lows), max(highs)) if len(lows) == len(repeats) else (None, None)
    return Speedup(ratio, low, high, effect_of(ratio, low, high), before_ms, before_ms / ratio)


def total_speedup(parts: Sequence[Speedup], untouched_ms: float) -> Speedup:
    """For ops timed one by one. The interval takes every op at its worst, and then at its best."""
    before_ms = untouched_ms + sum(each.before_ms for each in parts)

    def overall(ratios: Sequence[float | None]) -> float | None:
        after = [each.before_ms / ratio for each, ratio in zip(parts, ratios, strict=True) if ratio]
        return before_ms / (untouched_ms + sum(after)) if len(after) == len(parts) else None

    ratio = before_ms / (untouched_ms + sum(each.after_ms for each in parts))
    low, high = overall([each.low for each in parts]), overall([each.high for each in parts])
    return Speedup(ratio, low, high, effect_of(ratio, low, high), before_ms, before_ms / ratio)


def _medians(blocks: Blocks) -> list[float]:
    return [float(np.median(block)) for block in blocks]
