"""`cast` of a Keras model. A file is converted from its configuration, whether or not it loads."""

from __future__ import annotations

from slowpath.diagnose.predict import aim
from slowpath.engine.export import hand_back_unchanged, note_batch_1, publish
from slowpath.formats.keras.model import KerasModel
from slowpath.formats.model import Model
from slowpath.formats.output import Destination
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel, load_and_call
from slowpath.measure.pool import WorkerPool
from slowpath.measure.runner import Runner
from slowpath.passes.precision.float32 import NOTHING_TO_WIDEN, all_to_float32
from slowpath.passes.precision.mixed_policy import to_mixed_policy
from slowpath.results.errors import CannotRun, Refusal, Rejected, SlowpathError
from slowpath.results.findings import RewriteOutcome
from slowpath.results.measurements import Outputs
from slowpath.results.report import Report
from slowpath.results.wording import count
from slowpath.rules.precision import half_precision_on_cpu
from slowpath.workflows.on_the_cpu import does_not_load

RULE = half_precision_on_cpu.NAME


def cast_keras(job: Job, dtype: str, destination: Destination | None) -> Report:
    rewrite, report = all_to_float32() if dtype == "float32" else to_mixed_policy(dtype), job.report
    with job.pool(opens=False) as pool:
        aim(job, pool, dtype)
        original = _original(job, pool)
        pool.say("Converting the model")
        try:
            result = rewrite.apply(job.model, pool)
        except Refusal as refusal:
            if refusal.message != NOTHING_TO_WIDEN:
                raise SlowpathError(refusal.message, "" if job.model.host else rewrite.in_source) from None
            report.rewrites = [RewriteOutcome(rewrite.name, RULE, False, refusal.message)]
            _note_what_is_left(job, job.model)
            if destination is None and isinstance(original, LoadedModel):
                hand_back_unchanged(job, original)
            else:
                publish(job, pool, job.model, destination)
            return report
        tolerance = job.tolerance_for(rewrite)
        if isinstance(original, LoadedModel):
            result, outputs = _verify(job, original, result, tolerance)
        else:
            outputs = Outputs(
                "unproven", None, tolerance, f"the original was not run. {original}".rstrip(".")
            )
        is_kept, report.outputs = outputs.verdict != "different", outputs
        reason = "Asked for." if is_kept else "Its outputs differ."
        report.rewrites = [RewriteOutcome(rewrite.name, RULE, is_kept, reason, (), report.speedup, outputs)]
        if is_kept:
            if dtype == "float32":
                _note_what_is_left(job, result)
            assert isinstance(result, KerasModel) and isinstance(job.model, KerasModel)
            _note_what_training_meets(job, pool, job.model, result, dtype)
            publish(job, pool, result, destination)
    return report


def _original(job: Job, pool: WorkerPool) -> LoadedModel | CannotRun:
    if not job.model.side_effects or job.options.trust:
        pool.start_spares(2)
    try:
        job.open(pool)
        whole = load_and_call(pool, job.model, job.graph, job.request)
    except CannotRun as error:
        if job.model.host:
            raise
        return error
    job.describe(whole)
    return whole


def _verify(job: Job, original: LoadedModel, result: Model, tolerance: float) -> tuple[Model, Outputs]:
    reference = original.reference
    original.pool.say("Verifying the outputs")
    try:
        runner = Runner(original.pool, result)
    except CannotRun as error:
        return result, does_not_load(error, tolerance)
    outputs = reference.check(runner, tolerance)
    if outputs.verdict != "different" and not job.options.target:
        converted = LoadedModel(runner, original.workload)
        job.report.speedup = original.speedup_of(converted)
        note_batch_1(job, original, converted)
        job.report.time = original.timing
    return runner.model, outputs


def _note_what_is_left(job: Job, result: Model) -> None:
    assert isinstance(result, KerasModel)
    if left := half_precision_on_cpu.half_ops(result.graph()):
        job.caveat(f"Its own code names a 16-bit type, which stays in {count(len(left), 'op')}.")


def _note_what_training_meets(
    job: Job, pool: WorkerPool, original: KerasModel, result: KerasModel, dtype: str
) -> None:
    if result.forgets(original):
        job.caveat("From an .h5, Keras starts a loss-scaled optimizer afresh; a .keras keeps its state.")
    if dtype == "mixed_float16" and not original.follows_loss_scaling:
        job.caveat(
            "No loss scaling was added, as the model's own train_step would have to call it. "
            "Without it, small gradients vanish in float16."
        )
    if not original.facts.get("optimizer") or original.use.is_training:
        return
    pool.say("Tracing a training step")
    if (cause := _why_no_step(job, pool, result)) and not _why_no_step(job, pool, original):
        job.caveat(f"The result can be called, but fit() fails on it: {cause}.")


def _why_no_step(job: Job, pool: WorkerPool, model: KerasModel) -> str | None:
    training = model.used(is_training=True, shapes=job.report.environment.shapes)
    try:
        training.opened(pool.any_worker, pool.new_path("traced"))
    except CannotRun as error:
        return error.cause if isinstance(error, Rejected) else error.message.rstrip(".")
    return None
