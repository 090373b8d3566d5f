"""`fix`: try each rule's rewrites, and keep those that are equal and faster."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from slowpath.commands.fix_for_target import fix_for_target
from slowpath.commands.intake import taken_in
from slowpath.engine.evaluator import Attempt
from slowpath.engine.export import hand_back_unchanged, note_batch_1, publish
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel, Subject, open_subject
from slowpath.results.findings import RewriteOutcome
from slowpath.results.options import Options, PathLike
from slowpath.results.report import Report
from slowpath.rules.rule import Trials


def fix(
    model: Any,
    x: Any = None,
    y: Any = None,
    *,
    output: PathLike | None = None,
    keep_slower: bool = False,
    **options: Any,
) -> Report:
    """Write a faster model with the same outputs, or an unchanged copy if nothing gains.

    For a live Keras model, with its data `x` and labels `y`, the copy is the report's `model`.
    `keep_slower` keeps verified rewrites that lose here, to time on another device. `options` are the fields
    of `slowpath.Options`. Raises `SlowpathError` if the job cannot be done.
    """
    with taken_in([model], x, y, Options(**options)) as ([subject], settled):
        return _fix(Job("fix", subject, settled), output, keep_slower)


def _fix(job: Job, output: PathLike | None, keep_slower: bool) -> Report:
    destination, report = job.output(output), job.report
    if job.options.target:
        return fix_for_target(job, destination, keep_slower)
    with job.pool() as pool:
        proposed = {rule: job.rewrites_for(rule, job.graph) for rule in job.rules}
        pool.start_spares(1 + min(2, sum(len(each) for rule, each in proposed.items() if not rule.suspects)))
        original = current = open_subject(pool, job.model, job.graph, job.request)
        job.describe(original)
        trials = Trials()
        for rule in job.rules:
            is_first = current is original
            rivals = proposed[rule] if is_first else job.rewrites_for(rule, current.graph)
            if not rivals or not job.is_worth_trying(rule, current, trials if is_first else None):
                continue
            at_batch_1 = isinstance(current, LoadedModel) and job.where_it_shows(rule, current) is not current
            attempts = [
                Attempt(job, current, rule.name, each, keep_slower, at_batch_1).run() for each in rivals
            ]
            if is_first:
                _record(trials, rule.name, [outcomes[0] for outcomes, _ in attempts])
            current = _keep_the_fastest(report, attempts) or current
        job.diagnose_measured(original, trials)
        result = _sum_up(job, original, current)
        if destination is None and result is original:
            hand_back_unchanged(job, original)
        else:
            publish(job, pool, result.model, destination, result if isinstance(result, LoadedModel) else None)
    return report


def _record(trials: Trials, rule: str, outcomes: list[RewriteOutcome]) -> None:
    """The first of the rivals that came as far as the clock."""
    first = next((each for each in outcomes if each.speedup), outcomes[0])
    trials.ops[rule] = first.ops if first.speedup or first.outputs else ()
    if gain := first.speedup_at_batch_1 or first.speedup:
        trials.gains[rule] = gain


def _keep_the_fastest(report: Report, attempts: list[tuple[list[RewriteOutcome], Subject]]) -> Subject | None:
    """Rivals that each beat the current model are raced against each other."""
    kept = [(outcomes, result) for outcomes, result in attempts if outcomes[0].kept]
    for rival in kept[1:]:
        assert isinstance(kept[0][1], LoadedModel) and isinstance(rival[1], LoadedModel)
        gain = kept[0][1].speedup_of(rival[1])
        winner, loser = (rival, kept[0]) if gain.effect == "faster" else (kept[0], rival)
        name, verdict = winner[0][0].name, gain if winner is rival else gain.reversed()
        loser[0][0] = replace(
            loser[0][0], kept=False, reason=f"{loser[0][0].reason} Against it, {name} is {verdict}."
        )
        kept[0] = winner
    report.rewrites += [outcome for outcomes, _ in attempts for outcome in outcomes]
    return kept[0][1] if kept else None


def _sum_up(job: Job, original: Subject, result: Subject) -> Subject:
    """Each rewrite was held to the one before it, so several together are held to the original again."""
    report = job.report
    kept = [outcome for outcome in report.rewrites if outcome.kept]
    if not kept:
        return original
    report.speedup, report.outputs = kept[-1].speedup, kept[-1].outputs
    if not (isinstance(original, LoadedModel) and isinstance(result, LoadedModel)):
        return result
    if len(kept) > 1:
        tolerance = max(outcome.outputs.tolerance for outcome in kept if outcome.outputs)
        outputs = original.reference.check(result.runner, tolerance)
        if outputs.verdict == "different":
            report.rewrites = [_withdrawn(outcome, outputs.reason) for outcome in report.rewrites]
            report.speedup = report.outputs = None
            return original
        report.speedup = original.speedup_of(result)
        report.outputs = outputs if outputs.verdict == "equal" else report.outputs
    if single := next((each.speedup_at_batch_1 for each in kept if each.speedup_at_batch_1), None):
        job.caveat(f"The speed is at batch {original.workload.chosen_batch}; at batch 1 it is {single}.")
    else:
        note_batch_1(job, original, result)
    return result


def _withdrawn(outcome: RewriteOutcome, why: str) -> RewriteOutcome:
    return (
        replace(outcome, kept=False, reason=f"With the other rewrites, {why}.") if outcome.kept else outcome
    )
