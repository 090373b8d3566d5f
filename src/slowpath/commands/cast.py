"""`cast`: change a model's compute type, faster or not, and verify the outputs."""

from __future__ import annotations

from typing import Any

from slowpath.backends.tensorflow.casts import cast_to_mixed
from slowpath.commands.intake import taken_in
from slowpath.diagnose.predict import aim
from slowpath.engine.export import note_batch_1, note_unverified_signatures, publish
from slowpath.formats.model import Model
from slowpath.formats.output import Destination
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel, load_and_call
from slowpath.measure.pool import WorkerPool
from slowpath.measure.runner import Runner
from slowpath.measure.verify.reference import interface_mismatch
from slowpath.passes.precision.float32 import NOTHING_TO_WIDEN, to_float32
from slowpath.results.errors import CannotLoad, CannotRun, Refusal, SlowpathError
from slowpath.results.findings import RewriteOutcome
from slowpath.results.measurements import Outputs
from slowpath.results.options import Options, PathLike
from slowpath.results.report import Report
from slowpath.rules.precision import half_precision_on_cpu
from slowpath.workflows.cast_keras import cast_keras
from slowpath.workflows.on_the_cpu import does_not_load

DTYPES = ("float32", "mixed_float16", "mixed_bfloat16")
MAPPED_FROM_BYTES = 2**26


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
        job = Job("cast", subject, settled)
        destination = job.output(output)
        if job.model.keras or destination is None:
            return cast_keras(job, dtype, destination)
        return _cast_graph(job, dtype, destination, cast_io)


def _cast_graph(job: Job, dtype: str, destination: Destination, cast_io: bool) -> Report:
    if job.model.runtime != "tensorflow":
        raise SlowpathError(
            f"{job.report.input} is a .tflite file, which cannot be retyped.",
            "Cast its SavedModel, and convert that again.",
        )
    if dtype != "float32":
        return cast_to_mixed(job, dtype, destination)
    rewrite, report = to_float32(keep_io=not cast_io), job.report
    with job.pool() as pool:
        pool.start_spares(2)
        aim(job, pool, dtype)
        pool.say("Converting the model")
        try:
            result = rewrite.apply(job.model, pool)
        except Refusal as refusal:
            if refusal.message != NOTHING_TO_WIDEN:
                raise SlowpathError(
                    refusal.message, "Rebuild the model under the float32 policy instead."
                ) from None
            report.rewrites = [
                RewriteOutcome(rewrite.name, half_precision_on_cpu.NAME, False, refusal.message)
            ]
            publish(job, pool, job.model, destination)
            return report
        _spare_memory(job, pool, result)
        outputs = report.outputs = _verify(job, pool, result, job.tolerance_for(rewrite), cast_io)
        is_kept = outputs.verdict != "different"
        reason = "Asked for." if is_kept else "Its outputs differ."
        report.rewrites = [
            RewriteOutcome(
                rewrite.name, half_precision_on_cpu.NAME, is_kept, reason, (), report.speedup, outputs
            )
        ]
        if is_kept:
            publish(job, pool, result, destination)
    return report


def _spare_memory(job: Job, pool: WorkerPool, result: Model) -> None:
    """Only a CPU maps constants, and XLA does not."""
    if job.model.graph_bytes < MAPPED_FROM_BYTES or pool.facts["device"] != "cpu":
        return
    if not any(result.graph(name).compiled_ops for name in result.signatures):
        job.model.maps_constants = result.maps_constants = True
        job.caveat(
            "To save memory, both models were verified and timed with large constants mapped from files."
        )


def _verify(job: Job, pool: WorkerPool, result: Model, tolerance: float, cast_io: bool) -> Outputs:
    if mismatch := interface_mismatch(job.model, result, cast_io):
        return Outputs("different", None, tolerance, mismatch)
    try:
        original = load_and_call(pool, job.model, job.graph, job.request)
        job.describe(original)
        reference = original.reference
    except CannotRun as error:
        return _without_reference(job, pool, result, tolerance, error)
    pool.say("Verifying the outputs")
    try:
        runner = Runner(original.pool, result)
    except CannotRun as error:
        return does_not_load(error, tolerance)
    outputs = reference.check(runner, tolerance, types_may_change=cast_io)
    note_unverified_signatures(job, reference)
    if outputs.verdict != "different" and not job.options.target:
        converted = LoadedModel(runner, original.workload)
        job.report.speedup = original.speedup_of(converted)
        note_batch_1(job, original, converted)
        job.report.time = original.timing
    return outputs


def _without_reference(
    job: Job, pool: WorkerPool, result: Model, tolerance: float, cause: CannotRun
) -> Outputs:
    """16-bit kernels are often what is missing, so the original not running is no reason to stop."""
    if job.model.side_effects and not job.options.trust:
        return Outputs("unproven", None, tolerance, str(cause).rstrip("."))
    try:
        job.describe(load_and_call(pool, result, result.graph(job.graph.signature), job.request))
        fate = "The result does run"
    except CannotLoad as error:
        if not isinstance(cause, CannotLoad):
            return does_not_load(error, tolerance)
        if not error.lacks_an_op:  # damaged files would only be passed on
            raise cause from None
        fate = "Nor does the result"
    except CannotRun:
        fate = "Nor does the result"
    return Outputs("unproven", None, tolerance, f"the original does not run here. {cause} {fate}")
