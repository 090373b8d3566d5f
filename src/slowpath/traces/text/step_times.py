"""From the rounded figures on a run's progress bars to the time of a steady step."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from slowpath.results.logs import LoggedRun
from slowpath.results.measurements import Timing
from slowpath.traces.text.numbers import MS_PER

Bar = tuple[str, str | None]  # the time of the epoch and of a step, as printed
MOST_DIFFERENT_BARS = 10_000
OUTLIERS = 0.1  # of the epochs, at each end


class Estimate(NamedTuple):
    """Milliseconds for a step, and what it may have been before rounding."""

    ms: float
    low: float
    high: float


@dataclass
class BarSeries:
    """The bars of one `fit`, or those of one length outside any epoch."""

    line: int
    is_training: bool
    total: str = ""
    unit: str = "step"
    bars: int = 0
    first: Bar | None = None
    last: Bar | None = None
    steady: Counter[Bar] = field(default_factory=Counter)
    unfinished: tuple[str, str, str | None] | None = None  # text up to the slash, time left, a step's time
    lines: list[int] = field(default_factory=list)  # of the first two bars outside any epoch

    def add(self, bar: Bar, epoch: int) -> None:
        if not self.bars and epoch <= 1:  # an excerpt can start at a later epoch, which is steady
            self.first = bar
        elif len(self.steady) < MOST_DIFFERENT_BARS or bar in self.steady:
            self.steady[bar] += 1
        self.bars, self.last = self.bars + 1, bar

    def redraw(self, bar: Bar) -> None:
        """The last bar, as it was drawn again."""
        if not self.steady:
            self.first = bar
        elif self.last and self.steady[self.last] and len(self.steady) < MOST_DIFFERENT_BARS:
            self.steady[self.last] -= 1
            self.steady[bar] += 1
        self.last = bar

    def finish(self) -> list[LoggedRun]:
        steps = _whole(self.total) if self.total[:1].isdigit() else None
        if self.bars == len(self.lines) == 2 and self.lines[1] - self.lines[0] > 1 and (steps or 0) > 1:
            # Two bars with words between them are a before and an after, not a warm-up and a steady state.
            halves = zip(self.lines, [self.first, self.last], strict=True)
            alone = [replace(self, line=line, first=bar, steady=Counter(), bars=1) for line, bar in halves]
            return [run for series in alone for run in series.finish()]
        first = self.first and _estimate(self.first, steps)
        weighted = sorted(
            (each, n) for bar, n in self.steady.items() if n and (each := _estimate(bar, steps))
        )
        remarks: tuple[str, ...] = ()
        if weighted:
            lower, upper = (_quantile(weighted, 0.5 + nudge).ms for nudge in (-1e-9, 1e-9))
            low, high = _quantile(weighted, OUTLIERS).low, _quantile(weighted, 1 - OUTLIERS).high
            steady = Estimate((lower + upper) / 2, low, high)
        elif first:
            steady = first
            if self.is_training:
                remarks = ("Only the first epoch finished, and it may include warm-up.",)
        elif projected := self._projected(steps):
            steady, remarks = projected, ("No bar finished: this is Keras's estimate from the steps so far.",)
        else:
            return []
        calls = (steps or 0) * (sum(self.steady.values()) or self.bars)
        run = LoggedRun(
            kind="training" if self.is_training else "steps",
            tool="Keras",
            line=self.line,
            time=Timing(*steady, None, calls, first.ms if first and weighted else None),
            unit=self.unit,
            steps=steps,
            epochs=self.bars,
            remarks=remarks,
        )
        return [run]

    def _projected(self, steps: int | None) -> Estimate | None:
        """An unfinished bar shows the time left, where a finished one shows the time taken."""
        if not self.unfinished:
            return None
        before, left, per_step = self.unfinished
        remaining = steps - _whole(re.split(r"[^\d.,]", before)[-1]) if steps else None
        return _estimate((left, per_step), remaining if remaining and remaining > 0 else None)


def _estimate(bar: Bar, steps: int | None) -> Estimate | None:
    """The finer of the two figures: '3s 1ms/step' over 1875 steps says 1.6 ms better than it says 1.

    Where they disagree the step's stands, as only the epoch's includes the first step and its tracing.
    """
    clock, per_step = bar
    seconds = sum(_whole(part) * 60**power for power, part in enumerate(reversed(clock.split(":"))))
    by_epoch = _rounded(seconds, 1.0, 1e3 / steps) if steps else None
    by_step = None
    if found := re.fullmatch(r"(\d+)(?:[.,](\d+))? ?(\D+)", per_step or ""):
        digits = found[2] or ""
        by_step = _rounded(float(f"{found[1]}.{digits}"), 10.0 ** -len(digits), MS_PER[found[3]])
    if not by_epoch or not by_step:
        return by_step or by_epoch
    is_finer = by_epoch.high - by_epoch.low < by_step.high - by_step.low
    agree = by_epoch.low <= by_step.high and by_step.low <= by_epoch.high
    return by_epoch if is_finer and agree else by_step


def _rounded(value: float, resolution: float, ms_each: float) -> Estimate | None:
    ends = (value, value - resolution / 2, value + resolution / 2)
    return Estimate(*(end * ms_each for end in ends)) if value else None


def _quantile(weighted: list[tuple[Estimate, int]], fraction: float) -> Estimate:
    left = fraction * sum(weight for _, weight in weighted)
    for estimate, weight in weighted:
        left -= weight
        if left <= 0:
            return estimate
    return weighted[-1][0]


def _whole(text: str) -> int:
    return int(re.sub(r"\D", "", text) or 0)
