"""From the rounded figures on a run's progress bars to the time of a steady step."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from slowpath.results.logs import LoggedRun
from slowpath.results.measurements import Timing
from slowpath.traces.text.numbers import MS_PER, legible

Bar = tuple[str, str | None]  # the time of the epoch and of a step, as printed
MOST_DIFFERENT_BARS = 10_000
OUTLIERS = 0.1  # of the epochs, at each end
MOST_PASTED_BARS, MOST_PASTED_RUNS = 40, 4
UNDER_WAY = 5  # steps: before that, several workers may still be starting
UNEVEN = 3  # times


class Estimate(NamedTuple):
    """Milliseconds for a step, and what it may have been before rounding."""

    ms: float
    low: float
    high: float


class Unfinished(NamedTuple):
    """A bar after `done` steps. Its clock is the time left."""

    done: int
    bar: Bar
    line: int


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
    steady: defaultdict[Bar, int] = field(default_factory=lambda: defaultdict(int))
    unfinished: Unfinished | None = None
    updates: int = 0  # of unfinished bars
    pasted: list[tuple[int, Bar]] = field(default_factory=list)  # the first bars outside any epoch, by line

    @property
    def steps(self) -> int | None:
        return whole(self.total) if self.total[:1].isdigit() else None

    def add(self, bar: Bar, epoch: int, times: int = 1) -> None:
        if not self.bars and epoch <= 1:  # an excerpt can start at a later epoch, which is steady
            self.first = bar
        elif len(self.steady) < MOST_DIFFERENT_BARS or bar in self.steady:
            self.steady[bar] += times
        self.bars += times
        self.last = bar

    def redraw(self, bar: Bar) -> None:
        """The last bar, as it was drawn again."""
        if not self.steady:
            self.first = bar
        elif self.last and self.steady[self.last] and len(self.steady) < MOST_DIFFERENT_BARS:
            self.steady[self.last] -= 1
            self.steady[bar] += 1
        if self.bars == len(self.pasted):
            self.pasted[-1] = (self.pasted[-1][0], bar)
        self.last = bar

    def shows_time_left(self) -> bool:
        """Whether the last bar says 0s for steps that took longer, as Keras 3's does until the epoch ends."""
        each = _estimate(self.last, None) if self.last and self.last[0] == "0s" else None
        return bool(each and each.low * (self.steps or 0) > 1e3)

    def is_under_way(self) -> bool:
        """Whether the first bar was last seen well after its start, and well before its end."""
        done = self.unfinished.done if self.unfinished and not self.bars else 0
        return UNDER_WAY <= done < 0.9 * (self.steps or math.inf) - 1

    def was_abandoned_before(self, update: Unfinished) -> bool:
        """A slow run is often stopped early, and only its last line is pasted beside another's."""
        if not (last := self.unfinished) or not self.is_under_way():
            return False
        is_pasted = self.updates == 1 and (update.done <= last.done or update.line > last.line + 1)
        return is_pasted or update.done < last.done / UNDER_WAY

    def finish(self) -> list[LoggedRun]:
        return [run for part in self._parts() if (run := part._run())]

    def _parts(self) -> list[BarSeries]:
        """A few groups of bars with words between are a before and an after, not a warm-up and the rest."""
        if self.bars != len(self.pasted) or (self.steps or 0) <= 1:
            return [self]
        parts, previous = [], -1
        for line, bar in self.pasted:
            if line > previous + 1:
                parts.append(BarSeries(line, self.is_training, self.total, self.unit))
            parts[-1].add(bar, 0)
            previous = line
        return parts if 1 < len(parts) <= MOST_PASTED_RUNS else [self]

    def _run(self) -> LoggedRun | None:
        steps = self.steps
        first = self.first and _estimate(self.first, steps)
        weighted = sorted(
            (each, n) for bar, n in self.steady.items() if n and (each := _estimate(bar, steps))
        )
        remarks: tuple[str, ...] = ()
        if weighted:
            lower, upper = (_quantile(weighted, 0.5 + nudge).ms for nudge in (-1e-9, 1e-9))
            low, high = _quantile(weighted, OUTLIERS).low, _quantile(weighted, 1 - OUTLIERS).high
            steady = Estimate((lower + upper) / 2, low, high)
            if _quantile(weighted, 1 - OUTLIERS).low > UNEVEN * _quantile(weighted, OUTLIERS).high:
                remarks = (f"Its bars differ by more than {UNEVEN}x, so they may be of several runs.",)
        elif first:
            steady = first
            if self.is_training:
                remarks = ("Only the first epoch finished, and it may include warm-up.",)
        elif projected := self._projected(steps):
            steady, remarks = projected, ("No bar finished: this is Keras's estimate from the steps so far.",)
        else:
            return None
        calls = (steps or 0) * (sum(self.steady.values()) or self.bars)
        return LoggedRun(
            kind="training" if self.is_training else "steps",
            tool="Keras",
            line=self.line,
            time=Timing(*steady, None, calls, first.ms if first and weighted else None),
            unit=self.unit,
            steps=None if self.unit == "epoch" else steps,
            epochs=self.bars,
            remarks=remarks,
        )

    def _projected(self, steps: int | None) -> Estimate | None:
        """An unfinished bar shows the time left, where a finished one shows the time taken."""
        if not self.unfinished:
            return None
        remaining = (steps or 0) - self.unfinished.done
        return _estimate(self.unfinished.bar, remaining if remaining > 0 else None)


def _estimate(bar: Bar, steps: int | None) -> Estimate | None:
    """The finer of the two figures: '3s 1ms/step' over 1875 steps says 1.6 ms better than it says 1.

    Where they disagree the step's stands, as only the epoch's includes the first step and its tracing.
    """
    clock, per_step = bar
    seconds = sum(whole(part) * 60**power for power, part in enumerate(reversed(clock.split(":"))))
    by_epoch = _rounded(seconds, 1.0, 1e3 / steps) if steps else None
    by_step = None
    if found := re.fullmatch(r"(\d+)(?:[.,](\d+))? ?(\D+)", legible(per_step or "")):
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


def whole(text: str) -> int:
    return int(re.sub(r"\D", "", text) or 0)
