"""`cast`: the pass for a TensorFlow graph or a Keras model, and what to tell of its result."""

from __future__ import annotations

from dataclasses import replace

from slowpath.backends.plans import Cast
from slowpath.backends.tensorflow.mixed_graph import to_mixed_graph
from slowpath.formats.keras.model import KerasModel
from slowpath.formats.model import Model
from slowpath.job import Job
from slowpath.measure.pool import WorkerPool
from slowpath.passes.base import PassContext, PassResult
from slowpath.passes.precision.float32 import all_to_float32, to_float32
from slowpath.passes.precision.keras_policies import to_mixed_policy
from slowpath.results.errors import CannotRun, Rejected
from slowpath.results.prediction import Target
from slowpath.results.wording import count

MAPPED_FROM_BYTES = 2**26  # TensorFlow copies a graph's constants many times over


def plan_cast(job: Job, pool: WorkerPool, dtype: str, cast_io: bool, target: Target | None) -> Cast:
    if isinstance(job.model, KerasModel):
        return _of_keras(job, pool, job.model, dtype)
    if dtype != "float32":
        return to_mixed_graph(job, pool, dtype.removeprefix("mixed_"), target)
    step = to_float32(keep_io=not cast_io)

    def make(model: Model, context: PassContext) -> PassResult | None:
        if result := step.make(model, context):
            _spare_memory(job, pool, result.model)
        return result

    return Cast(replace(step, make=make), if_refused="Rebuild the model under the float32 policy instead.")


def _spare_memory(job: Job, pool: WorkerPool, result: Model) -> None:
    """Only a CPU maps constants, and XLA does not."""
    if job.model.graph_bytes < MAPPED_FROM_BYTES or pool.facts["device"] != "cpu":
        return
    if not any(result.graph(name).compiled_ops for name in result.signatures):
        job.model.maps_constants = result.maps_constants = True
        job.caveat(
            "To save memory, both models were verified and timed with large constants mapped from files."
        )


def _of_keras(job: Job, pool: WorkerPool, original: KerasModel, dtype: str) -> Cast:
    """A file is converted from its configuration, whether or not it loads."""
    step = all_to_float32() if dtype == "float32" else to_mixed_policy(dtype)

    def remark_on(shipped: Model) -> None:
        assert isinstance(shipped, KerasModel)
        if dtype == "float32" and (left := shipped.graph().half_ops):
            job.caveat(f"Its own code names a 16-bit type, which stays in {count(len(left), 'op')}.")
        if shipped is not original:
            _note_what_training_meets(job, pool, original, shipped, dtype)

    return Cast(step, if_refused="" if original.host else step.in_source, remark_on=remark_on)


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
