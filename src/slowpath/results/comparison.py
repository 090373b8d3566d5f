"""What `compare` adds to a report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from slowpath.results.measurements import OpTime, Outputs, Speedup, Timing


@dataclass(frozen=True)
class Side:
    """One way of running a model. With a `crash` it has no time."""

    label: str
    input: str
    interpreter: str
    python: str
    runtime: str
    runtime_version: str
    threads: int
    time: Timing | None = None
    crash: str | None = None
    ops: tuple[OpTime, ...] = ()


@dataclass(frozen=True)
class Blame:
    """One op type's part in a gap. `ops` are its ops on the slower side, those that lost the most first."""

    type: str
    share: float
    slower_ms: float
    faster_ms: float
    ops: tuple[str, ...] = ()


@dataclass(frozen=True)
class Comparison:
    """Two sides, by their labels. The speed-up is the time of `before` over that of `after`."""

    before: str
    after: str
    summary: str
    speedup: Speedup | None = None
    outputs: Outputs | None = None
    blame: tuple[Blame, ...] = ()


@dataclass(frozen=True)
class Gate:
    percent: float
    verdict: Literal["pass", "fail", "inconclusive"]
