"""`compare`: which of two ways to run a model is faster, whether they agree, and the ops behind the gap."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from slowpath.backends.plans import SwitchKind, Variation
from slowpath.backends.registry import find_switch
from slowpath.commands.compare.for_target import compare_for_target
from slowpath.commands.compare.logs import compare_logs
from slowpath.commands.compare.pairs import compare_pairs
from slowpath.commands.compare.report import fill_report
from slowpath.commands.compare.tuned import as_tuned, at_the_tuned_call
from slowpath.commands.intake import is_live, is_path, taken_in
from slowpath.diagnose.reproduce import reproduce_gap
from slowpath.diagnose.running import running
from slowpath.engine.export import destination_for
from slowpath.engine.lineup import Contender, Lineup
from slowpath.formats.model import Model
from slowpath.formats.tuned import Tuned, read_tuned
from slowpath.job import Job, read, title_of
from slowpath.measure.pool import WorkerPool
from slowpath.passes.base import in_memory
from slowpath.results.comparison import Comparison
from slowpath.results.errors import SlowpathError
from slowpath.results.options import Options, PathLike
from slowpath.results.report import Report
from slowpath.traces.sources import is_log

USAGE = "Give two models, or one with --switch NAME or with --python OLD --python NEW."
# Contenders are (old off, old on, new off, new on). The headline is the switch on the new stack.
TWO_BY_TWO = [(2, 3), (0, 1), (0, 2), (1, 3)]


def compare(
    model: Any,
    other: Any = None,
    x: Any = None,
    y: Any = None,
    *,
    switch: str | None = None,
    python: PathLike | Sequence[PathLike] | None = None,
    verify: bool = True,
    fail_if_slower: float | None = None,
    repro: PathLike | None = None,
    **options: Any,
) -> Report:
    """Race two models, one model with a switch off and on, or one model on two interpreters.

    A switch and two interpreters together give all four. A side that crashes is a result, not an error.
    Live models and tf.functions are followed by their data, as in `compare(model, x, switch="xla")`.
    `options` are the fields of `slowpath.Options`. Raises `SlowpathError` if the job cannot be done.
    """
    if is_live(model) and other is not None and not is_path(other) and not is_live(other):
        other, x, y = None, other, y if x is None else x
    given = [python] if isinstance(python, str | os.PathLike) else python or []
    pythons: list[PathLike | None] = [*given] or [None]
    is_two = other is not None
    if len(pythons) > 2 or (is_two and switch) or not (is_two or switch or len(pythons) == 2):
        raise SlowpathError("That is not two things to compare.", USAGE)
    if fail_if_slower is not None and not fail_if_slower >= 0:
        raise SlowpathError(f"--fail-if-slower cannot be {fail_if_slower}.", "Give a percentage, such as 10.")
    if is_two and (is_log(model) or is_log(other)):
        return compare_logs(model, other, fail_if_slower, Options(**options))
    things = [model, other] if is_two else [model]
    tuned = [read_tuned(each) if is_two and is_path(each) else None for each in things]
    things = [folder.located if folder else each for each, folder in zip(things, tuned, strict=True)]
    with taken_in(things, x, y, Options(python=pythons[0], **options)) as ([first, *rest], settled):
        job = Job.start("compare", first, settled, diagnoses=False)
        if (folder := tuned[-1] or tuned[0]) and is_path(first):
            job = Job.start("compare", first, at_the_tuned_call(job, folder), diagnoses=False)
        if job.options.target:
            needs_clock = bool(repro) or fail_if_slower is not None or len(pythons) == 2
            return compare_for_target(job, switch, verify, needs_clock)
        return _compare(job, next(iter(rest), None), tuned, switch, pythons, verify, fail_if_slower, repro)


def _compare(
    job: Job,
    other: PathLike | Model | None,
    tuned: Sequence[Tuned | None],
    switch: str | None,
    pythons: list[PathLike | None],
    verify: bool,
    fail_if_slower: float | None,
    repro: PathLike | None,
) -> Report:
    second = None if other is None else read(other, job.options)
    switch, kind = find_switch(switch, job.model) if switch else (None, None)
    destination = destination_for(job, repro, second, is_folder=True) if repro else None
    with running(job) as evaluator:
        job, pools = evaluator.job, [evaluator.pool.on_python(each) for each in pythons]
        contenders = _for_switch(job, pools, kind) if kind else _for_models(job, pools, other, second)
        for contender, folder in zip(contenders, tuned, strict=False):
            if folder:
                contender.variation = replace(contender.variation, pool=as_tuned(contender.pool, folder))
        pairs = TWO_BY_TWO if len(contenders) == 4 else [(0, 1)]
        lineup = Lineup(job, contenders, verify)
        lineup.start()
        if len(pythons) == 2:
            _name_the_stacks(contenders)
        comparisons = compare_pairs(evaluator, lineup, pairs, fail_if_slower, is_one_model=second is None)
        fill_report(job, contenders, pairs, comparisons, switch, fail_if_slower)
        if destination:
            pair, widest = max(zip(pairs, comparisons, strict=True), key=lambda each: _gap(each[1]))
            reproduce_gap(job, [contenders[index] for index in pair], widest, destination)
    return job.report


def _for_switch(job: Job, pools: list[WorkerPool], kind: SwitchKind) -> list[Contender]:
    return [
        Contender(f"{kind.title} {state}", job.report.input, variation)
        for pool in pools
        for state, variation in zip(("off", "on"), kind.sides(job, pool), strict=True)
    ]


def _for_models(
    job: Job, pools: list[WorkerPool], other: PathLike | Model | None, second: Model | None
) -> list[Contender]:
    paths = [job.report.input, title_of(other or job.report.input)]
    labels = ["", ""] if second is None else paths if paths[0] != paths[1] else ["A", "B"]
    models = [job.model, second.used_like(job.model) if second else job.model]
    return [
        Contender(label, path, Variation(pool.for_model(model), in_memory(path, model)))
        for label, path, model, pool in zip(labels, paths, models, (pools[0], pools[-1]), strict=True)
    ]


def _gap(comparison: Comparison) -> float:
    ratio = comparison.speedup.ratio if comparison.speedup else 1.0
    return max(ratio, 1 / ratio)


def _name_the_stacks(contenders: list[Contender]) -> None:
    stacks = [each.stack_title for each in contenders]
    half = len(contenders) // 2
    for index, (contender, stack) in enumerate(zip(contenders, stacks, strict=True)):
        stack += "" if stacks[:half] != stacks[half:] else f" ({'old' if index < half else 'new'})"
        contender.stack = stack
