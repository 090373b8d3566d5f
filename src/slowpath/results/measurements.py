"""What the clock and the output comparison found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Effect = Literal["faster", "same", "slower", "unknown"]
Verdict = Literal["equal", "different", "unproven"]


@dataclass(frozen=True)
class Timing:
    """Milliseconds for one steady call, with its 95% interval when there were calls enough for one."""

    ms: float
    low: float | None
    high: float | None
    p95_ms: float
    calls: int
    first_ms: float | None = None
    peak_mb: float | None = None
    batch_1_ms: float | None = None


@dataclass(frozen=True)
class Speedup:
    """Time before over time after, with its 95% interval."""

    ratio: float
    low: float | None
    high: float | None
    effect: Effect
    before_ms: float
    after_ms: float

    def reversed(self) -> Speedup:
        """The same race with the sides swapped."""
        effects: dict[Effect, Effect] = {"faster": "slower", "slower": "faster"}
        low, high = (end and 1 / end for end in (self.high, self.low))
        return Speedup(
            1 / self.ratio, low, high, effects.get(self.effect, self.effect), self.after_ms, self.before_ms
        )

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return f"inconclusive ({self.ratio:.2f}x, from too few calls for an interval)"
        if self.effect == "slower":
            return str(self.reversed()).replace("faster", "slower")
        interval = f"{self.low:.2f} to {self.high:.2f}"
        if self.effect == "faster":
            return f"{self.ratio:.2f}x faster ({interval})"
        words = "the same speed" if self.effect == "same" else "inconclusive"
        return f"{words} ({self.ratio:.2f}x, {interval})"


@dataclass(frozen=True)
class Outputs:
    """Whether two models agree. `error` is the worst relative L2 error of any output on any input."""

    verdict: Verdict
    error: float | None
    tolerance: float
    reason: str
    top1_agreement: float | None = None


@dataclass(frozen=True)
class OpTime:
    """One op's time in one call of the model. `share` is its fraction of that call."""

    name: str
    type: str
    ms: float
    share: float
    gflops: float | None = None
    gbytes_per_second: float | None = None
    of_ceiling: float | None = None
    bound: Literal["arithmetic", "memory"] | None = None
    delegated: bool | None = None


@dataclass(frozen=True)
class Ceilings:
    """What this machine was measured to do at best, with the same number of threads."""

    gflops: float
    gbytes_per_second: float
    int8_gops: float | None = None


@dataclass(frozen=True)
class Profile:
    """Time by op, slowest first."""

    ops: tuple[OpTime, ...]
    method: Literal["profiler", "cut-out"]
    ceilings: Ceilings | None = None
