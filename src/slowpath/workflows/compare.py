"""`compare`: which of two ways to run a model is faster, whether they agree, and the ops behind the gap."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from slowpath.formats.keras.model import KerasModel
from slowpath.formats.model import Model
from slowpath.formats.recognise import read_model
from slowpath.measure.bench import Bench
from slowpath.measure.headroom import too_small
from slowpath.measure.statistics import gate_limit, gate_verdict, is_decided
from slowpath.measure.timing import Pair
from slowpath.results.comparison import Comparison, Gate, Side
from slowpath.results.errors import CannotLoad, CannotRun, SlowpathError
from slowpath.results.findings import Switch
from slowpath.results.measurements import Speedup
from slowpath.results.options import Options, PathLike
from slowpath.results.report import Report
from slowpath.workflows import logs
from slowpath.workflows.contest import Contest, Entrant
from slowpath.workflows.job import PHONE_CAVEAT, SERVING_CAVEAT, Job
from slowpath.workflows.keras_setup import with_options
from slowpath.workflows.live import is_live, is_path, taken_in
from slowpath.workflows.predict import compare_for_target
from slowpath.workflows.reproduce import reproduce_gap
from slowpath.workflows.switches import SWITCHES, Setup, find_switch

USAGE = "Give two models, or one with --switch NAME or with --python OLD --python NEW."
# Entrants are (old off, old on, new off, new on). The headline is the switch on the new stack.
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
    if is_two and (logs.is_log(model) or logs.is_log(other)):
        return logs.compare_logs(model, other, fail_if_slower, Options(**options))
    things = [model, other] if is_two else [model]
    with taken_in(things, x, y, Options(python=pythons[0], **options)) as ([first, *rest], settled):
        job = Job("compare", first, settled, diagnoses=False)
        if job.options.target:
            needs_clock = bool(repro) or fail_if_slower is not None or len(pythons) == 2
            return compare_for_target(job, switch, verify, needs_clock)
        return _compare(job, next(iter(rest), None), switch, pythons, verify, fail_if_slower, repro)


def _compare(
    job: Job,
    other: PathLike | Model | None,
    switch: str | None,
    pythons: list[PathLike | None],
    verify: bool,
    fail_if_slower: float | None,
    repro: PathLike | None,
) -> Report:
    second = None
    if other is not None:
        second = with_options(other if isinstance(other, Model) else read_model(other), job.options)
    switch = find_switch(switch, job.model) if switch else None
    destination = job.destination(repro, second, is_folder=True) if repro else None
    with job.bench() as bench:
        benches = [bench.on_python(each) for each in pythons]
        entrants = _for_switch(job, benches, switch) if switch else _for_models(job, benches, other, second)
        pairs = TWO_BY_TWO if len(entrants) == 4 else [(0, 1)]
        contest = Contest(job, entrants, verify)
        contest.start()
        if len(pythons) == 2:
            _name_the_stacks(entrants)
        comparisons = _run(contest, pairs, fail_if_slower, is_one_model=second is None)
        _fill_report(job, entrants, pairs, comparisons, switch, fail_if_slower)
        if destination:
            pair, widest = max(zip(pairs, comparisons, strict=True), key=lambda each: _gap(each[1]))
            reproduce_gap(job, [entrants[index] for index in pair], widest, destination)
    return job.report


def _for_switch(job: Job, benches: list[Bench], switch: str) -> list[Entrant]:
    kind = SWITCHES[switch]
    return [
        Entrant(f"{kind.title} {state}", job.report.input, setup)
        for bench in benches
        for state, setup in zip(("off", "on"), kind.sides(bench, job.model, job.graph), strict=True)
    ]


def _for_models(
    job: Job, benches: list[Bench], other: PathLike | Model | None, second: Model | None
) -> list[Entrant]:
    paths = [
        job.report.input,
        os.fspath(other.path if isinstance(other, Model) else other or job.report.input),
    ]
    if isinstance(second, KerasModel) and isinstance(job.model, KerasModel):
        second = second.used(**vars(job.model.use))  # the same batch and labels
    labels = ["", ""] if second is None else paths if paths[0] != paths[1] else ["A", "B"]
    models = [job.model, second or job.model]
    return [
        Entrant(label, path, Setup(bench.for_model(model), partial(_itself, model)))
        for label, path, model, bench in zip(labels, paths, models, (benches[0], benches[-1]), strict=True)
    ]


def _gap(comparison: Comparison) -> float:
    ratio = comparison.speedup.ratio if comparison.speedup else 1.0
    return max(ratio, 1 / ratio)


def _itself(model: Model) -> Model:
    return model


def _facts(entrant: Entrant) -> dict[str, Any]:
    return entrant.setup.bench.facts


def _name_the_stacks(entrants: list[Entrant]) -> None:
    stacks = [f"{_facts(each)['runtime']} {_facts(each)['version']}" for each in entrants]
    half = len(entrants) // 2
    for index, (entrant, stack) in enumerate(zip(entrants, stacks, strict=True)):
        stack += "" if stacks[:half] != stacks[half:] else f" ({'old' if index < half else 'new'})"
        entrant.stack = stack


def _run(
    contest: Contest, pairs: Sequence[Pair], percent: float | None, is_one_model: bool
) -> list[Comparison]:
    def is_settled(speedup: Speedup) -> bool:
        return is_decided(speedup) and (percent is None or gate_verdict(speedup, percent) != "inconclusive")

    while True:
        _refuse_if_nothing_to_compare(contest.entrants, is_one_model)
        try:
            outputs = {pair: contest.outputs(pair) for pair in pairs}
            speedups = contest.race(pairs, is_settled)
            blames = {pair: contest.blame(pair, speedup) for pair, speedup in speedups.items()}
            break
        except CannotRun as error:
            if not contest.drop_the_dead(error):
                raise
    comparisons = []
    for pair in pairs:
        before, after = (contest.entrants[index] for index in pair)
        summary = _summary(before, after, speedups.get(pair))
        comparisons.append(
            Comparison(
                before.label, after.label, summary, speedups.get(pair), outputs[pair], blames.get(pair, ())
            )
        )
    return comparisons


def _refuse_if_nothing_to_compare(entrants: Sequence[Entrant], is_one_model: bool) -> None:
    crashes = [each.crash for each in entrants if each.crash]
    if len(crashes) == len(entrants):
        raise crashes[0]
    for entrant in entrants:
        if not is_one_model and isinstance(entrant.crash, CannotLoad) and not entrant.crash.lacks_an_op:
            raise CannotRun(f"{entrant.input} does not load: {entrant.crash.cause}.", entrant.crash.next_step)


def _summary(before: Entrant, after: Entrant, speedup: Speedup | None) -> str:
    if speedup is None:
        return " ".join(
            f"It crashes with {each.label}. {each.crash.message}" for each in (before, after) if each.crash
        )
    if speedup.effect in ("faster", "slower"):
        return f"{after.label} is {speedup} than {before.label}."
    if speedup.effect == "same":
        return f"{after.label} and {before.label} run at {speedup}."
    return (
        f"The race of {after.label} against {before.label} is {speedup}: too noisy to decide. Raise --budget."
    )


def _fill_report(
    job: Job,
    entrants: list[Entrant],
    pairs: Sequence[Pair],
    comparisons: list[Comparison],
    switch: str | None,
    percent: float | None,
) -> None:
    report, headline = job.report, comparisons[0]
    report.comparisons, report.sides = comparisons, [_side(each) for each in entrants]
    report.speedup, report.outputs, report.blame = headline.speedup, headline.outputs, list(headline.blame)
    shown = next(each for each in [*(entrants[index] for index in pairs[0]), *entrants] if each.whole)
    assert shown.whole is not None
    job.describe(shown.whole, mention_version=len({_facts(each)["version"] for each in entrants}) == 1)
    report.time, report.ops = _side(shown).time, list(_side(shown).ops)
    if percent is not None:
        limit = gate_limit(percent)
        report.gate = Gate(limit, gate_verdict(headline.speedup, limit) if headline.speedup else "fail")
        if limit != percent:
            job.caveat(f"The gate is at {limit:g}%: two runs of one model can differ by nearly that much.")
    if switch:
        for pair, comparison in list(zip(pairs, comparisons, strict=True))[: len(entrants) // 2]:
            report.switches.append(
                _switch(switch, entrants[pair[1]], comparison, is_one_of_two=len(entrants) == 4)
            )
        slowest = max((each.whole for each in entrants if each.whole), key=lambda whole: whole.steady.ms)
        if sentence := too_small(slowest):
            job.caveat(sentence)
    for entrant in entrants:
        if entrant.whole and entrant.whole.graph.compiled_ops and switch == "xla" and not job.graph.network:
            job.caveat(SERVING_CAVEAT)
        if entrant.setup.caveat:
            job.caveat(entrant.setup.caveat)
        if entrant.whole and entrant.whole.model.runtime == "litert":
            job.caveat(PHONE_CAVEAT)
        if entrant.whole and entrant.whole.profile and entrant.whole.profile.method == "cut-out":
            job.caveat(
                f"With {entrant.label} the profiler does not see the ops, so they were timed cut out alone."
            )
    if len({side.threads for side in report.sides}) > 1:
        job.caveat("Each runtime picked its own number of threads; --threads gives both the same.")


def _switch(name: str, on: Entrant, comparison: Comparison, is_one_of_two: bool) -> Switch:
    engaged, reason = (
        SWITCHES[name].engaged(on.whole) if on.whole else ("no", "the model does not run with it on")
    )
    if is_one_of_two:
        reason = f"in {_facts(on)['runtime']} {_facts(on)['version']}, {reason}"
    return Switch(
        name, engaged, comparison.speedup.effect if comparison.speedup else "unknown", "measured", reason
    )


def _side(entrant: Entrant) -> Side:
    facts, whole = _facts(entrant), entrant.whole
    interpreter = entrant.setup.bench.settings.interpreter
    side = Side(
        entrant.label,
        entrant.input,
        interpreter,
        facts["python"],
        facts["runtime"],
        facts["version"],
        facts["threads"],
    )
    if whole is None:
        return replace(side, crash=entrant.crash.message if entrant.crash else None)
    return replace(side, time=whole.timing, ops=whole.profile.ops if whole.profile else ())
