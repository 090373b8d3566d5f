"""What a script's calls add up to. Nothing here imports the runtime before the script does."""

from __future__ import annotations

import os
import statistics
import sys
import sysconfig
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Tuple

from ..counters import process_counters

Site = Tuple[str, int]
WORKER = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
LIBRARIES = (WORKER, sysconfig.get_paths()["stdlib"], "<")
FEWEST_PREDICTS = 5


class Enough(BaseException):
    """Ends the script after --steps. As after Ctrl-C, only its clean-up still runs."""


@lru_cache(maxsize=None)
def is_users(file: str) -> bool:
    return not file.startswith(LIBRARIES) and "site-packages" not in file and "dist-packages" not in file


def users_line() -> Site:
    frame: Any = sys._getframe(1)
    while frame and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else (sys.argv[0], 0)


@dataclass
class Predicts:
    model: Any
    x: Any = None  # set while every call has been one batch
    seconds: list[float] = field(default_factory=list)


@dataclass
class Traces:
    name: str
    site: Site
    calls: int = 0
    traces: int = 0
    is_a_step: bool = False  # it uses variables, as preprocessing does not
    retracing_seconds: float = 0.0
    steady_seconds: float = 0.0
    causes: Counter[str] = field(default_factory=Counter)
    last: Any = None  # the function's id and its arguments in words, at its last trace


@dataclass
class Loop:
    """Times leave out the first step of each epoch, which traces and fills buffers."""

    kind: str
    steps: int = 0
    timed_steps: int = 0
    seconds: float = 0.0
    waiting_seconds: float = 0.0


@dataclass
class FirstModel:
    model: Any
    x: Any
    y: Any
    batch_size: int | None
    is_training: bool
    site: Site


class Watch:
    def __init__(self, most_steps: int) -> None:
        self.most_steps, self.is_over, self.was_stopped = most_steps, False, False
        self.steps = 0  # of every kind
        self.since: float | None = None
        self.predicts: dict[Site, Predicts] = {}
        self.functions: dict[Any, Traces] = {}
        self.loops: dict[Site, Loop] = {}
        self.first: FirstModel | None = None

    def count_step(self, so_far: int, started: float) -> None:
        """`so_far` is for one loop, function or line."""
        self.steps += 1
        self.since = self.since or started
        if 0 < self.most_steps <= so_far:
            self.was_stopped = True
            raise Enough

    def meet(self, model: FirstModel) -> None:
        first = self.first
        if first is None or (first.model is model.model and model.is_training and not first.is_training):
            self.first = model

    def finish(self, status: int) -> dict[str, Any]:
        self.is_over, seconds = True, time.perf_counter() - (self.since or time.perf_counter())
        first, counters = self.first, process_counters()
        return {
            "status": status,
            "was_stopped": self.was_stopped,
            "seconds": seconds,
            "counters": counters,
            "model": first and {**_place(first.site), "is_training": first.is_training},
            "predicts": [_predicts(site, each) for site, each in self.predicts.items()],
            "functions": [_traces(each) for each in self.functions.values()],
            "loops": [{**_place(site), **vars(each)} for site, each in self.loops.items() if each.steps],
        }

    def put_back(self) -> None:
        """The script's exit handlers may still save its model."""
        live = sys.modules.get(__name__.rsplit(".", 2)[0] + ".keras.live")
        if live:
            live.release()


def _place(site: Site) -> dict[str, Any]:
    return {"file": site[0], "line": site[1]}


def _predicts(site: Site, seen: Predicts) -> dict[str, Any]:
    direct = None
    if seen.x is not None and len(seen.seconds) >= FEWEST_PREDICTS:
        try:
            direct = _time_direct_call(seen.model, seen.x)
        except Exception:  # it takes fewer kinds of data than predict()
            direct = None
    return {
        **_place(site),
        "calls": len(seen.seconds),
        "call_seconds": statistics.median(seen.seconds) if seen.seconds else 0.0,
        "direct_seconds": direct,
    }


def _time_direct_call(model: Any, x: Any) -> float:
    """Not by predict_on_batch, which in Keras 2 builds a pipeline too."""
    nest, np = sys.modules["tensorflow"].nest, sys.modules["numpy"]
    serve = sys.modules["tensorflow"].function(lambda batch: model(batch, training=False))
    is_one_array = not isinstance(x, (list, tuple, dict)) or not hasattr(nest.flatten(x)[0], "shape")
    x = np.asarray(x) if is_one_array else nest.map_structure(np.asarray, x)
    seconds = []
    for _ in range(9):
        start = time.perf_counter()
        nest.map_structure(np.asarray, serve(x))
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def _traces(seen: Traces) -> dict[str, Any]:
    counts = {
        key: vars(seen)[key] for key in ("name", "calls", "traces", "retracing_seconds", "steady_seconds")
    }
    cause = seen.causes.most_common(1)[0][0] if seen.causes else ":"
    kind, _, argument = cause.partition(":")
    return {**_place(seen.site), **counts, "cause": kind, "argument": argument}
