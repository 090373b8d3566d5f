"""`compare --target`: whether tf32 or amp would engage there, and what it would do to the outputs."""

from __future__ import annotations

from dataclasses import replace

from slowpath.backends.tensorflow.forecast import forecast
from slowpath.diagnose.predict import Pools, ops_of, predicting
from slowpath.formats.keras.model import KerasModel
from slowpath.formats.model import Model
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.job import Job
from slowpath.measure.pool import WorkerPool
from slowpath.measure.runner import opened
from slowpath.measure.verify.outputs import PRECISION_CHANGE
from slowpath.passes.convert import exported
from slowpath.passes.precision.mixed_precision import can_narrow
from slowpath.passes.precision.narrow import to_16_bits
from slowpath.passes.precision.tf32_rounding import with_tf32_rounding
from slowpath.results.errors import SlowpathError
from slowpath.results.measurements import Outputs
from slowpath.results.prediction import Prediction
from slowpath.results.report import Report
from slowpath.results.wording import count
from slowpath.workflows.on_the_cpu import outputs_of, run_original

PREDICTED_SWITCHES = ("amp", "tf32")
LARGEST_OP_BYTES = 2**29  # comparing keeps several copies of each output, some in float64


def compare_for_target(
    job: Job, switch: str | None, verify: bool = True, needs_clock: bool = False
) -> Report:
    """`needs_clock` is whether a gate, a reproduction or a second interpreter was asked for."""
    name = (switch or "").lower()
    if name not in PREDICTED_SWITCHES or needs_clock:
        raise SlowpathError(
            "With --target, compare takes one model and --switch tf32 or amp; all else needs a clock.",
            "Leave out --target and run it on that device, or use `slowpath check --target`.",
        )
    if job.model.runtime != "tensorflow":
        raise SlowpathError(f"The switch {name} needs a TensorFlow model.", "LiteRT has no such switch.")
    report = job.report
    with predicting(job) as (pools, prediction):
        report.switches = [each for each in report.switches if each.name == name]
        if not report.switches:
            raise SlowpathError(f"{prediction.target.name} is a CPU, with no TF32.", "Name a GPU.")
        if verify:
            report.outputs = _outputs_with(job, pools, name, prediction)
    return report


def _outputs_with(job: Job, pools: Pools, switch: str, prediction: Prediction) -> Outputs:
    tolerance = PRECISION_CHANGE if job.options.tolerance is None else job.options.tolerance
    engaged = job.report.switches[0].engaged
    if engaged == "no":
        return Outputs("equal", 0.0, tolerance, f"{switch} would change no op, so nothing was run")
    if engaged == "unknown":
        return Outputs("unproven", None, tolerance, f"which ops {switch} would change is not known")
    largest = max((op.bytes or 0 for op in prediction.ops), default=0)
    if largest > LARGEST_OP_BYTES and not (job.request.shapes or job.request.samples):
        reason = (
            f"it was not run, as one op moves {largest / 1e9:.1f} GB; a --shape or --inputs runs it anyway"
        )
        return Outputs("unproven", None, tolerance, reason)
    pool = pools.runs
    editable = _as_saved_model(job, pool) if isinstance(job.model, KerasModel) else job
    if editable is not job:
        prediction = forecast(editable, pools.asked, prediction.target, ops_of(editable), editable.graph)
    changed, how = _as_with(editable, pool, switch, prediction)
    original = run_original(editable, pool)
    job.describe(original, mention_version=False)
    outputs = outputs_of(original, changed, tolerance)
    where = original.facts["device"].upper()
    job.caveat(
        f"The outputs are from this {where}, with {how}. The target's own kernels will differ in detail."
    )
    return outputs


def _as_saved_model(job: Job, pool: WorkerPool) -> Job:
    """A trace cannot be edited, and its export can."""
    assert isinstance(job.model, KerasModel)
    saved = exported(pool, opened(pool, job.model.used(is_training=False)))
    other = Job("compare", saved, replace(job.options, train=None, shape=None, inputs=None), diagnoses=False)
    other.request = job.request
    if job.model.use.is_training:
        shapes = {name: each.fixed_shape or () for name, each in job.graph.inputs.items()}
        other.request = job.request if job.request.samples else replace(job.request, shapes=shapes)
        job.caveat("The outputs compared are those of a call, and not the gradients of a training step.")
    return other


def _as_with(job: Job, pool: WorkerPool, switch: str, prediction: Prediction) -> tuple[Model, str]:
    assert isinstance(job.model, TensorFlowModel) and prediction.amp is not None
    by_name = job.graph.by_name
    if switch == "tf32":
        ops = [by_name[op.name] for op in prediction.ops if op.tf32_applies and can_narrow(by_name[op.name])]
        return with_tf32_rounding(ops).apply(
            job.model, pool
        ), f"the operands of {count(len(ops), 'op')} rounded to 10 mantissa bits"
    ops = [op for op in map(by_name.__getitem__, prediction.amp.converted) if op.is_heavy and can_narrow(op)]
    how = f"the {count(len(ops), 'heavy op')} that the pass converts in {prediction.amp.dtype}"
    return to_16_bits(ops, prediction.amp.dtype).apply(job.model, pool), how
