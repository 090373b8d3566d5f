"""`fix`: try each rule's rewrites, and keep those that are equal and faster."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from slowpath.measure.subject import Subject, Whole, open_subject
from slowpath.results.findings import RewriteOutcome
from slowpath.results.options import Options, PathLike
from slowpath.results.report import Report
from slowpath.workflows.attempt import Attempt
from slowpath.workflows.job import Job
from slowpath.workflows.shipping import note_batch_1, publish


def fix(model: PathLike, *, output: PathLike, keep_slower: bool = False, **options: Any) -> Report:
    """Write a faster model with the same outputs, or an unchanged copy if nothing gains.

    `keep_slower` keeps verified rewrites that lose here, to time on another device. `options` are the fields
    of `slowpath.Options`. Raises `SlowpathError` if the job cannot be done.
    """
    job = Job("fix", model, Options(**options))
    destination = job.destination(output)
    report, runtime = job.report, job.model.runtime
    with job.bench() as bench:
        bench.start_spares(1 + min(2, sum(len(rule.propose(job.graph, runtime)) for rule in job.rules)))
        original = current = open_subject(bench, job.model, job.graph, job.request)
        job.describe(original)
        trials = {}
        for rule in job.rules:
            rivals = rule.propose(current.graph, runtime)
            attempts = [Attempt(job, current, rule.name, rewrite, keep_slower).run() for rewrite in rivals]
            if current is original and attempts and (gain := attempts[0][0][0].speedup):
                trials[rule.name] = gain
            current = _keep_the_fastest(report, attempts) or current
        job.diagnose_measured(original, trials)
        publish(job, bench, _sum_up(job, original, current).model, destination)
    return report


def _keep_the_fastest(report: Report, attempts: list[tuple[list[RewriteOutcome], Subject]]) -> Subject | None:
    """Rivals that each beat the current model are raced against each other."""
    kept = [(outcomes, result) for outcomes, result in attempts if outcomes[0].kept]
    for rival in kept[1:]:
        assert isinstance(kept[0][1], Whole) and isinstance(rival[1], Whole)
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
    if not (isinstance(original, Whole) and isinstance(result, Whole)):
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
    note_batch_1(job, original, result)
    return result


def _withdrawn(outcome: RewriteOutcome, why: str) -> RewriteOutcome:
    return (
        replace(outcome, kept=False, reason=f"With the other rewrites, {why}.") if outcome.kept else outcome
    )
