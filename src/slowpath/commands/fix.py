"""`fix`: try each rule's rewrites, and keep those that are equal and faster."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from slowpath.commands.fix_for_target import fix_for_target
from slowpath.commands.intake import taken_in
from slowpath.diagnose.findings import diagnose_measured
from slowpath.diagnose.running import running
from slowpath.diagnose.trials import at_batch_1, is_worth_trying
from slowpath.engine.candidate import Candidate
from slowpath.engine.evaluator import Evaluator
from slowpath.engine.export import note_batch_1, output_for, publish
from slowpath.engine.policy import FIX
from slowpath.engine.trial import Status, Trial
from slowpath.job import Job
from slowpath.results.findings import RewriteOutcome
from slowpath.results.options import Options, PathLike
from slowpath.results.report import Report
from slowpath.rules import rules_of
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
        job = Job.start("fix", subject, settled)
        job.note_other_signatures()
        destination = output_for(job, output)
        if job.options.target:
            fix_for_target(job, destination, keep_slower)
        else:
            with running(job) as evaluator:
                publish(evaluator, _fix(evaluator, keep_slower), destination, warms_up=True)
        return job.report


def _fix(evaluator: Evaluator, keep_slower: bool) -> Candidate:
    job, runtime = evaluator.job, evaluator.job.model.runtime
    proposed = {rule: rule.passes_for(job.graph, runtime) for rule in rules_of(job)}
    evaluator.pool.start_spares(
        1 + min(2, sum(len(each) for rule, each in proposed.items() if not rule.suspects))
    )
    original = evaluator.load_original(or_its_ops=True)
    current, evidence = evaluator.original, Trials()
    for rule in proposed:
        subject = current.subject or original
        is_first = subject is original
        rivals = proposed[rule] if is_first else rule.passes_for(subject.graph, runtime)
        if not rivals or not is_worth_trying(evaluator, rule, subject, evidence if is_first else Trials()):
            continue
        lags = at_batch_1(evaluator, rule, subject) is not None
        policy = replace(FIX, rule=rule.name, keep_slower=keep_slower, at_batch_1=lags)
        trials = [evaluator.try_pass(current, step, policy) for step in rivals]
        if is_first:
            _record(evidence, rule.name, trials)
        trials = _with_one_kept(evaluator, trials)
        job.report.rewrites += [outcome for trial in trials for outcome in trial.outcomes(rule.name)]
        current = next((trial.kept for trial in trials if trial.kept), current)
    diagnose_measured(evaluator, original, evidence)
    return _sum_up(evaluator, current)


def _record(evidence: Trials, rule: str, trials: list[Trial]) -> None:
    """The first of the rivals that came as far as the clock."""
    first = next((each for each in trials if each.speedup), trials[0])
    evidence.ops[rule] = first.ops if first.speedup or first.outputs else ()
    if gain := first.speedup_at_batch_1 or first.speedup:
        evidence.gains[rule] = gain


def _with_one_kept(evaluator: Evaluator, trials: list[Trial]) -> list[Trial]:
    """Rivals that each beat the current model are raced against each other."""
    trials, kept = list(trials), {at: trial.kept for at, trial in enumerate(trials) if trial.kept}
    while len(kept) > 1:
        first, second, *_ = kept
        [gain] = evaluator.time([kept[first].loaded, kept[second].loaded])
        winner, loser, verdict = (
            (second, first, gain) if gain.effect == "faster" else (first, second, gain.reversed())
        )
        reason = f"{trials[loser].reason} Against it, {trials[winner].name} is {verdict}."
        trials[loser] = replace(trials[loser], status=Status.TOO_SLOW, reason=reason)
        kept.pop(loser).close()
    return trials


def _sum_up(evaluator: Evaluator, result: Candidate) -> Candidate:
    """Each rewrite was verified against the one before it, so several together face the original again."""
    report, original = evaluator.job.report, evaluator.original
    kept = [outcome for outcome in report.rewrites if outcome.kept]
    if not kept:
        return original
    report.speedup, report.outputs = kept[-1].speedup, kept[-1].outputs
    if not result.runs:
        return result
    if len(kept) > 1:
        outputs = evaluator.verify(original, result)
        if outputs.verdict == "different":
            report.rewrites = [_withdrawn(outcome, outputs.reason) for outcome in report.rewrites]
            report.speedup = report.outputs = None
            return original
        [report.speedup] = evaluator.time([original.loaded, result.loaded])
        report.outputs = outputs if outputs.verdict == "equal" else report.outputs
    if single := next((each.speedup_at_batch_1 for each in kept if each.speedup_at_batch_1), None):
        batch = original.loaded.workload.chosen_batch
        evaluator.job.caveat(f"The speed is at batch {batch}; at batch 1 it is {single}.")
    else:
        note_batch_1(evaluator, result)
    return result


def _withdrawn(outcome: RewriteOutcome, why: str) -> RewriteOutcome:
    return (
        replace(outcome, kept=False, reason=f"With the other rewrites, {why}.") if outcome.kept else outcome
    )
