"""Calls on the real accelerator, held against the same calls on the CPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from slowpath.backends.litert.gpu_delegate import GpuDelegate
from slowpath.formats.model import Model
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.runner import Call, Runner
from slowpath.measure.verify.answers import expectation
from slowpath.measure.verify.outputs import EXACT, distance, layout_mismatch
from slowpath.results.delegation import GpuRun
from slowpath.results.errors import CannotRun, WorkerHung

MOST_GIVEN = 4  # calls. A software adapter takes seconds for each
TOO_LATE = "--budget was too short for it"


@dataclass(frozen=True)
class Errors:
    """By output, against the CPU. It is infinite where the accelerator's values are not finite."""

    by_output: dict[str, float]
    skipped: str | None = None
    has_failed: bool = False  # the accelerator compiled the file, and could not run it

    @property
    def as_run(self) -> GpuRun:
        worst = max(self.by_output.values(), default=math.inf)
        return GpuRun(worst if math.isfinite(worst) else None, self.skipped)


def calls_of(cpu: LoadedModel, generated: int = 1) -> list[Call]:
    workload = cpu.workload
    given = [replace(workload.call, feeds=each) for each in workload.given[1:MOST_GIVEN]]
    further = (
        given if workload.given else [workload.generated(workload.shapes, n) for n in range(1, generated)]
    )
    return [workload.call, *(each for each in further if each.shapes == workload.shapes)]


def errors_on_gpu(
    delegate: GpuDelegate,
    model: Model,
    precision: str,
    cpu: LoadedModel,
    calls: Sequence[Call],
    seconds: float,
) -> Errors:
    """Of `model`, which is the one in `cpu` or a rewrite of it. The run is ended after `seconds`."""
    if seconds <= 0:
        return Errors({}, TOO_LATE)
    cpu.pool.say(f"Running on the accelerator in {precision}")
    expected = cpu.runner.replay(calls)
    try:
        with closing(Runner(delegate.pool(precision).variant(patience=seconds), model)) as runner:
            actual = runner.replay(calls)
    except WorkerHung:
        return Errors({}, TOO_LATE)
    except CannotRun as failure:
        return Errors({}, f"it failed. {failure.message.rstrip('.')}", has_failed=True)
    zero_points, errors = expectation(cpu.graph, EXACT, "").zero_points, dict[str, float]()
    for old, new in zip(expected, actual, strict=True):
        for name in old:
            is_off = layout_mismatch({name: old[name]}, {name: new[name]}, types_may_change=False)
            error = math.inf if is_off else distance(old[name], new[name], zero_points.get(name))
            errors[name] = max(errors.get(name, 0), error)
    return Errors(errors)
