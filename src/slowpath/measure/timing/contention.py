"""Whether other work on the machine slowed what was timed.

Processor time alone cannot tell: it exceeds wall time on several threads, and falls short of it in a
model that sleeps or waits for a GPU. So time counts as lost only as far as the model's threads waited for a
core, and other processes had one. Threads that only crowd each other lose nothing.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from slowpath.results.wording import percent

Counters = Mapping[str, Any]  # of one process, from `worker.counters`

BUSY_SHARE = 0.2  # of a stretch's wall time
BUSY_STRETCHES = 0.1  # of all the timing: one hiccup in a long job is trimmed from the figures anyway
STRETCH_SECONDS, FEWEST_SECONDS = 0.5, 0.1  # the kernel counts the machine's time in steps of 10 ms
SPIN_SECONDS = 0.15
BUSY = "The machine was busy"


@dataclass(frozen=True)
class Usage:
    """The seconds of one measurement. All but `wall` are summed over threads or cores."""

    wall: float
    waited: float  # for a core; or, where that is not counted, the time in calls that no core was used
    others: float | None  # that other processes ran on the model's cores, where that is counted
    stolen: float = 0.0  # from the model, by the host of a virtual machine


class UsageMeter:
    """Starts at once. With no counters, it is for a process that starts now."""

    def __init__(self, before: Iterable[Counters] = ()) -> None:
        self._before = {each["pid"]: each for each in before}
        self._wall, self._own, self._cores = time.monotonic(), time.process_time(), _core_seconds()

    def read(self, after: Iterable[Counters], in_calls: float | None = None) -> Usage:
        """`in_calls` is the wall time without slowpath's own pauses, which would water a wait down."""
        wall, cores = in_calls or time.monotonic() - self._wall, _core_seconds()
        processes = {each["pid"]: each for each in after}  # sides may share one

        def grown(key: str) -> float:
            rises = (now[key] - self._before.get(pid, {}).get(key, 0) for pid, now in processes.items())
            return float(sum(max(0, rise) for rise in rises))  # a thread that ends takes its wait along

        ran = grown("ran")
        if not (cores and self._cores) or any(each["waited"] is None for each in processes.values()):
            return Usage(wall, max(0.0, wall - ran), None)
        busy, stolen = (now - then for now, then in zip(cores, self._cores, strict=True))
        own = 0.0 if os.getpid() in processes else time.process_time() - self._own
        return Usage(wall, grown("waited"), busy - ran - own, stolen * ran / max(busy, ran, 1e-9))


def _core_seconds() -> tuple[float, float] | None:
    """How long the cores that this process may use have run programs, and have been stolen."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError, IndexError):
            ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
            rows = [
                row for row in map(str.split, Path("/proc/stat").read_text().splitlines()) if row[0] in ours
            ]
            busy = sum(int(ticks) for row in rows for ticks in row[1:4])
            stolen, rate = sum(int(row[8]) for row in rows), os.sysconf("SC_CLK_TCK")
            return (busy / rate, stolen / rate) if busy else None
    return None


def share_lost_by_a_spin() -> float:
    """A loop that never sleeps loses processor time only to other work."""
    started, ran = time.monotonic(), time.thread_time()
    while (wall := time.monotonic() - started) < SPIN_SECONDS:
        pass
    return 1 - (time.thread_time() - ran) / wall


def busy_caveat(usages: Sequence[Usage], spin: Callable[[], float] = share_lost_by_a_spin) -> str | None:
    """`spin` is run at most once, and only to settle a suspicion where the system counts too little."""
    spin = cache(spin)

    def is_busy(stretch: list[Usage]) -> bool:
        least = BUSY_SHARE * _wall(stretch)
        waited, stolen = sum(each.waited for each in stretch), sum(each.stolen for each in stretch)
        if waited + stolen < least:
            return False
        others = sum(each.wall * spin() if each.others is None else each.others for each in stretch)
        return min(waited, max(others, 0)) + stolen >= least

    wall = _wall(usages)
    if wall < FEWEST_SECONDS:
        return None
    share = sum(_wall(each) for each in _stretches(usages) if is_busy(each)) / wall
    if share < BUSY_STRETCHES:
        return None
    during = "all" if share > 0.99 else percent(share)
    return (
        f"{BUSY} during {during} of the timing: other work kept the model waiting for a core. "
        "Times may be too long, and speed-ups off. Measure again when it is idle."
    )


def _stretches(usages: Sequence[Usage]) -> list[list[Usage]]:
    """Neighbours are joined until they are long enough to judge."""
    stretches: list[list[Usage]] = [[]]
    for usage in usages:
        if _wall(stretches[-1]) >= STRETCH_SECONDS:
            stretches.append([])
        stretches[-1].append(usage)
    if len(stretches) > 1 and _wall(stretches[-1]) < STRETCH_SECONDS:
        stretches[-2:] = [stretches[-2] + stretches[-1]]
    return stretches


def _wall(usages: Sequence[Usage]) -> float:
    return sum(each.wall for each in usages)
