"""What `compare` reports once the race is run: its sides, gate, switch and caveats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from slowpath.backends.tensorflow.switches import SWITCHES
from slowpath.commands.compare.lineup import Entrant
from slowpath.engine.describe import PHONE_CAVEAT
from slowpath.job import SERVING_CAVEAT, Job
from slowpath.measure.headroom import too_small
from slowpath.measure.timing.clock import Pair
from slowpath.measure.timing.statistics import gate_limit, gate_verdict
from slowpath.results.comparison import Comparison, Gate, Side
from slowpath.results.findings import Switch


def fill_report(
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
    job.describe(shown.whole, mention_version=len({each.facts["version"] for each in entrants}) == 1)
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
    _note_the_sides(job, entrants, switch)


def _note_the_sides(job: Job, entrants: list[Entrant], switch: str | None) -> None:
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
    if len({side.threads for side in job.report.sides}) > 1:
        job.caveat("Each runtime picked its own number of threads; --threads gives both the same.")


def _switch(name: str, on: Entrant, comparison: Comparison, is_one_of_two: bool) -> Switch:
    engaged, reason = (
        SWITCHES[name].engaged(on.whole) if on.whole else ("no", "the model does not run with it on")
    )
    if is_one_of_two:
        reason = f"in {on.stack_title}, {reason}"
    return Switch(
        name, engaged, comparison.speedup.effect if comparison.speedup else "unknown", "measured", reason
    )


def _side(entrant: Entrant) -> Side:
    facts, whole = entrant.facts, entrant.whole
    interpreter = entrant.setup.pool.settings.interpreter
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
