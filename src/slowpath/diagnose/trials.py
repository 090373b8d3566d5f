"""What `check` learns by timing a rule's first rewrite. Outputs are not checked, as nothing is written."""

from __future__ import annotations

from contextlib import closing

from slowpath.engine.autotune_ops import OpAutotuner
from slowpath.formats.model import Model
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.runner import Runner
from slowpath.passes.base import Pass, PassContext
from slowpath.results.errors import CannotRun, Refusal
from slowpath.rules.rule import Rule, Trials


def rewrites_to_try(job: Job) -> dict[Rule, Pass]:
    rules = [rule for rule in job.rules if rule.needs_trial]
    return {rule: rewrite for rule in rules for rewrite in job.rewrites_for(rule, job.graph)[:1]}


def run_trials(job: Job, subject: LoadedModel, rewrites: dict[Rule, Pass]) -> Trials:
    trials = Trials()
    for rule, rewrite in rewrites.items():
        if not job.is_worth_trying(rule, subject, trials):
            continue
        before = job.where_it_shows(rule, subject)
        subject.pool.say(f"Trying {rewrite.name}")
        try:
            model, trials.ops[rule.name] = _rewritten(job, before, rewrite)
            if model:
                with closing(Runner(subject.pool, model)) as runner:
                    trials.gains[rule.name] = before.speedup_of(LoadedModel(runner, before.workload))
        except (Refusal, CannotRun) as error:
            if not subject.runner.worker.alive:
                raise
            trials.ops.pop(rule.name, None)
            job.caveat(f"{rewrite.name} could not be timed. {error.message}")
    return trials


def _rewritten(job: Job, subject: LoadedModel, rewrite: Pass) -> tuple[Model | None, tuple[str, ...]]:
    """The model, unless no op gained cut out alone, and the ops that changed."""
    model, pool = subject.model, subject.pool
    if stand_in := rewrite.to_time(model):
        return stand_in, rewrite.ops
    if not rewrite.matches:
        return rewrite.apply(model, pool), rewrite.ops
    made = rewrite.run(model, PassContext(pool, OpAutotuner(subject, job.tolerance_for(rewrite))))
    return (made.model, tuple(each.op.name for each in made.choices)) if made else (None, ())
