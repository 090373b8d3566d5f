"""`cast`: change a model's compute type, faster or not, and verify the outputs."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from slowpath.backends.plans import Cast
from slowpath.backends.registry import backend_of
from slowpath.commands.intake import taken_in
from slowpath.diagnose.predict import aim
from slowpath.diagnose.running import pool_for
from slowpath.engine.evaluator import Evaluator
from slowpath.engine.export import note_batch_1, output_for, publish
from slowpath.engine.policy import CAST, UNTIMED
from slowpath.engine.trial import Status
from slowpath.formats.output import Destination
from slowpath.job import Job
from slowpath.measure.pool import WorkerPool
from slowpath.results.errors import CannotRun, Refusal, SlowpathError
from slowpath.results.options import Options, PathLike
from slowpath.results.report import Report
from slowpath.rules.precision import half_precision_on_cpu

DTYPES = ("float32", "mixed_float16", "mixed_bfloat16")


def cast(
    model: Any,
    dtype: str = "float32",
    *,
    output: PathLike | None = None,
    x: Any = None,
    y: Any = None,
    cast_io: bool = False,
    **options: Any,
) -> Report:
    """Write a model that computes in `dtype`. Nothing is written if its outputs differ.

    For a live Keras model the copy is the report's `model`, and `x` is data to verify it with. A graph's
    16-bit inputs and outputs keep their type unless `cast_io` is set. `options` are the fields of
    `slowpath.Options`. Raises `SlowpathError` if the job cannot be done.
    """
    if dtype not in DTYPES:
        raise SlowpathError(f"slowpath cannot cast to {dtype}.", f"Use --dtype {' or '.join(DTYPES)}.")
    with taken_in([model], x, y, Options(**options)) as ([subject], settled):
        job = Job.start("cast", subject, settled, diagnoses=dtype == "float32")
        destination, backend = output_for(job, output), backend_of(job.model)
        if backend.cast is None:
            raise SlowpathError(
                f"{job.report.input} is {backend.takes}, which cannot be retyped.",
                "Cast its SavedModel, and convert that again.",
            )
        with pool_for(job) as pool:
            if not job.model.side_effects or job.options.trust:
                pool.start_spares(1 if job.options.target else 2)
            target = aim(job, pool, dtype)
            evaluator = _evaluator_for(job, pool)
            try:
                plan = backend.cast(evaluator.job, pool, dtype, cast_io, target)
            except Refusal as refusal:
                raise SlowpathError(refusal.message, "Rebuild the model under that policy instead.") from None
            _cast(evaluator, plan, destination)
        return job.report


def _evaluator_for(job: Job, pool: WorkerPool) -> Evaluator:
    """A file is cast whether or not it loads."""
    try:
        return Evaluator(pool.backend.opened(job, pool), pool)
    except CannotRun as error:
        if job.model.host:
            raise
        return Evaluator(job, pool, failure=error)


def _cast(evaluator: Evaluator, plan: Cast, destination: Destination | None) -> None:
    job, report, original = evaluator.job, evaluator.job.report, evaluator.original
    policy = replace(
        UNTIMED if job.options.target else CAST, needs_original=plan.needs_original or not destination
    )
    trial = evaluator.try_pass(original, plan.step, policy)
    if trial.status is Status.REFUSED:
        raise SlowpathError(trial.reason, plan.if_refused)
    if trial.error:
        raise trial.error
    if trial.status is Status.NO_MATCH and job.graph.network:
        with suppress(CannotRun):  # it has been loaded once, so the report can say where
            evaluator.load_original()
    flaw = "Its outputs differ." if trial.outputs and trial.outputs.ran else "It does not run."
    reasons = {Status.KEPT: plan.summary, Status.UNVERIFIED: flaw}
    rule = "" if plan.is_for_gpu else half_precision_on_cpu.NAME
    report.rewrites = replace(trial, reason=reasons.get(trial.status, trial.reason)).outcomes(rule)
    report.outputs, report.speedup = trial.outputs, trial.speedup
    if trial.status is Status.UNVERIFIED:
        return
    result = trial.kept or original
    if trial.speedup:
        report.time = original.loaded.timing
        note_batch_1(evaluator, result)
        if plan.is_for_gpu and original.loaded.facts["device"] == "cpu" and trial.speedup.effect != "faster":
            job.caveat("That speed is this CPU's, and says nothing of a GPU. --target predicts for one.")
    plan.remark_on(result.model)
    publish(evaluator, result, destination)
