"""The call tree that a build with ruy's profiler prints: which of ruy's kernels the samples fell in."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field

from slowpath.results.logs import RuyProfile
from slowpath.traces.text.cues import Cue
from slowpath.traces.text.numbers import percentage
from slowpath.traces.text.tables import MOST_RUNS, LineReader, Problems

CUE = Cue(
    ["% Kernel", "% TrMul"], {"Profile": r"Profile \(\d+ threads", "Thread": r"Thread \w+ \(\d+ samples"}
)
THREAD = re.compile(r"Thread \w{1,16} \((\d{1,12}) samples")
LABEL = re.compile(r"(?<![\d.,])(\d{1,3}(?:[.,]\d{1,6})?)% (Kernel(?= \(| k[A-Z])|TrMul \(Path=)(.{0,80})")
PLAIN_KERNEL = re.compile(r"Standard ?C", re.IGNORECASE)
PLAIN_PATH = "0x1"
MOST_LABELS = 20


@dataclass
class _Thread:
    samples: int = 0
    kernels: Counter[str] = field(default_factory=Counter)  # in hundredths of a percent, as printed
    paths: Counter[str] = field(default_factory=Counter)

    @property
    def has_figures(self) -> bool:
        return bool(self.samples or self.kernels or self.paths)


class RuyReader(LineReader):
    def __init__(self, problems: Problems) -> None:
        super().__init__(CUE, problems)
        self._profiles: list[tuple[int, _Thread]] = []  # each with its busiest thread so far
        self._thread: _Thread | None = None

    def _read_line(self, number: int, line: str) -> None:
        words = " ".join(line.split())
        if "Profile (" in words:
            self._thread = None
        elif found := THREAD.search(words):
            self._start_thread(number, int(found[1]))
        elif found := LABEL.search(words):
            self._add(number, round(percentage(found[1]) * 10_000), found[2], found[3])

    def _start_thread(self, number: int, samples: int) -> _Thread:
        thread = _Thread(samples)
        if self._thread is None and len(self._profiles) < MOST_RUNS:
            self._profiles.append((number, thread))
        elif self._profiles and samples > self._profiles[-1][1].samples:
            self._profiles[-1] = (self._profiles[-1][0], thread)
        self._thread = thread
        return thread

    def _add(self, number: int, weight: int, label: str, rest: str) -> None:
        thread = self._thread or self._start_thread(number, 0)
        if label == "Kernel":
            totals, name = thread.kernels, rest.strip(" (").partition(")")[0].partition(",")[0]
        else:
            totals, name = thread.paths, re.split(r"\W", rest)[0]
        if name in totals or len(totals) < MOST_LABELS:
            totals[name] += weight

    def profiles(self) -> list[RuyProfile]:
        return [_finish(line, thread) for line, thread in self._profiles if thread.has_figures]


def _finish(line: int, thread: _Thread) -> RuyProfile:
    kernels = {name: min(1.0, weight / 10_000) for name, weight in thread.kernels.most_common()}
    plain = sum((share for name, share in kernels.items() if PLAIN_KERNEL.search(name)), 0.0)
    # Early releases numbered the paths differently, so a kernel's label outranks the number.
    plain = plain if kernels else thread.paths[PLAIN_PATH] / 10_000
    return RuyProfile(line, kernels, min(1.0, plain), tuple(thread.paths))
