"""What `compare` reports once the race is run: its sides, gate, switch and caveats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from slowpath.backends.registry import backend_of
from slowpath.engine.describe import describe_run
from slowpath.engine.lineup import Contender
from slowpath.job import Job
from slowpath.measure.headroom import too_small
from slowpath.measure.timing.clock import Pair
from slowpath.measure.timing.statistics import gate_limit, gate_verdict
from slowpath.results.comparison import Comparison, Gate, Side
from slowpath.results.findings import Switch


def fill_report(
    job: Job,
    contenders: list[Contender],
    pairs: Sequence[Pair],
    comparisons: list[Comparison],
    switch: str | None,
    percent: float | None,
) -> None:
    report, headline = job.report, comparisons[0]
    report.comparisons, report.sides = comparisons, [_side(each) for each in contenders]
    report.speedup, report.outputs, report.blame = headline.speedup, headline.outputs, list(headline.blame)
    shown = next(each for each in [*(contenders[index] for index in pairs[0]), *contenders] if each.loaded)
    assert shown.loaded is not None
    describe_run(
        job, shown.loaded, mention_version=len({each.pool.facts["version"] for each in contenders}) == 1
    )
    report.time, report.ops = _side(shown).time, list(_side(shown).ops)
    if percent is not None:
        limit = gate_limit(percent)
        report.gate = Gate(limit, gate_verdict(headline.speedup, limit) if headline.speedup else "fail")
        if limit != percent:
            job.caveat(f"The gate is at {limit:g}%: two runs of one model can differ by nearly that much.")
    if switch:
        for pair, comparison in list(zip(pairs, comparisons, strict=True))[: len(contenders) // 2]:
            report.switches.append(
                _switch(job, switch, contenders[pair[1]], comparison, is_one_of_two=len(contenders) == 4)
            )
        slowest = max((each.loaded for each in contenders if each.loaded), key=lambda each: each.steady.ms)
        job.caveat(too_small(slowest))
    _note_the_sides(job, contenders)


def _note_the_sides(job: Job, contenders: list[Contender]) -> None:
    for contender in contenders:
        job.caveat(
            *contender.variation.caveats,
            *(contender.pool.backend.caveats(job, None) if contender.loaded else ()),
        )
        if contender.loaded and contender.loaded.profile and contender.loaded.profile.method == "cut-out":
            job.caveat(
                f"With {contender.label} the profiler does not see the ops, so they were timed in isolation."
            )
    if len({side.threads for side in job.report.sides}) > 1:
        job.caveat("Each runtime picked its own number of threads; --threads gives both the same.")


def _switch(job: Job, name: str, on: Contender, comparison: Comparison, is_one_of_two: bool) -> Switch:
    engaged, reason = (
        backend_of(job.model).switches[name].engaged(on.loaded)
        if on.loaded
        else ("no", "the model does not run with it on")
    )
    if is_one_of_two:
        reason = f"in {on.stack_title}, {reason}"
    return Switch(
        name, engaged, comparison.speedup.effect if comparison.speedup else "unknown", "measured", reason
    )


def _side(contender: Contender) -> Side:
    facts, loaded = contender.pool.facts, contender.loaded
    interpreter = contender.pool.settings.interpreter
    side = Side(
        contender.label,
        contender.input,
        interpreter,
        facts["python"],
        facts["runtime"],
        facts["version"],
        facts["threads"],
    )
    if loaded is None:
        return replace(side, crash=contender.crash.message if contender.crash else None)
    return replace(side, time=loaded.timing, ops=loaded.profile.ops if loaded.profile else ())
