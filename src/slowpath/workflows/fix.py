"""`fix`: try each rule's rewrites, and keep those that are equal and faster."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from slowpath.formats.output import Destination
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
    destination = Destination(output, job.model.path, job.options.force)
    report, runtime = job.report, job.model.runtime
    with job.bench() as bench:
        bench.start_spares(1 + any(rule.propose(job.graph, runtime) for rule in job.rules))
        original = current = open_subject(bench, job.model, job.graph, job.request)
        job.describe(original)
        trials = {}
        for rule in job.rules:
            for rewrite in rule.propose(current.graph, runtime):
                outcomes, result = Attempt(job, current, rule.name, rewrite, keep_slower).run()
                report.rewrites += outcomes
                if current is original and outcomes[0].speedup:
                    trials[rule.name] = outcomes[0].speedup
                current = result
        job.diagnose_measured(original, trials)
        publish(job, bench, _sum_up(job, original, current).model, destination)
    return report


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
