"""`check` and `compare` with --target. Nothing is timed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from slowpath.formats.model import Model
from slowpath.formats.recognise import read_model
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.hardware.targets import find_target
from slowpath.measure.bench import Bench
from slowpath.measure.outputs import PRECISION_CHANGE
from slowpath.results.errors import CannotRun, SlowpathError
from slowpath.results.measurements import Outputs
from slowpath.results.options import PathLike
from slowpath.results.prediction import Prediction, Target
from slowpath.results.report import Report
from slowpath.results.wording import count
from slowpath.rewrites.mixed_precision import can_narrow
from slowpath.workflows.forecast import forecast, forecast_litert
from slowpath.workflows.job import Job
from slowpath.workflows.on_the_cpu import outputs_of, run_original

PREDICTED_SWITCHES = ("amp", "tf32")
LARGEST_OP_BYTES = 2**29  # comparing keeps several copies of each output, some in float64


def target_of(job: Job) -> Target:
    assert job.options.target is not None
    return find_target(job.options.target, job.options.device)


@contextmanager
def predicting(job: Job) -> Iterator[tuple[Bench, Prediction]]:
    """Fills in the report's prediction and findings, and gives a bench on this machine's CPU."""
    target, report = target_of(job), job.report
    found = report.findings, report.notes, report.switches
    try:
        with job.bench() as bench:
            bench = bench.variant(device="cpu")
            if isinstance(job.model, TensorFlowModel):
                # Grappler runs its bfloat16 pass only in a process that has oneDNN on.
                bench = bench.variant(onednn=True) if target.onednn else bench
                prediction = forecast(job, bench, target, job.model, job.graph)
            else:
                prediction = forecast_litert(job, target)
            found = report.findings, report.notes, report.switches
            yield bench, prediction
    except CannotRun:  # the static report that a failure gets is about this machine
        report.findings, report.notes, report.switches = found
        raise


def check_for_target(job: Job, repro: PathLike | None = None) -> Report:
    if repro:
        raise SlowpathError(
            "--repro needs measurements, and --target makes none.", "Leave out one of the two."
        )
    with predicting(job):
        return job.report


def compare_for_target(
    job: Job, switch: str | None, verify: bool = True, needs_clock: bool = False
) -> Report:
    """`needs_clock` is whether a gate, a reproduction or a second interpreter was asked for."""
    name = (switch or "").lower()
    if name not in PREDICTED_SWITCHES or (needs_clock and job.options.target):
        raise SlowpathError(
            "With --target, compare takes one model and --switch tf32 or amp; all else needs a clock.",
            "Leave out --target and run it on that device, or use `slowpath check --target`.",
        )
    if not job.options.target:
        raise SlowpathError(f"The switch {name} belongs to a device.", "Name one, as in --target a100.")
    if not isinstance(job.model, TensorFlowModel):
        raise SlowpathError(
            f"The switch {name} needs a SavedModel or GraphDef.", "LiteRT has no such switch."
        )
    report = job.report
    with predicting(job) as (bench, prediction):
        report.switches = [each for each in report.switches if each.name == name]
        if not report.switches:
            raise SlowpathError(f"{prediction.target.name} is a CPU, with no TF32.", "Name a GPU.")
        if verify:
            report.outputs = _outputs_with(job, bench, name, prediction)
    return report


def _outputs_with(job: Job, bench: Bench, switch: str, prediction: Prediction) -> Outputs:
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
    changed, how = _as_with(job, bench, switch, prediction)
    outputs = outputs_of(run_original(job, bench), changed, tolerance)
    job.caveat(f"The outputs are from this CPU, with {how}. The device's own kernels will differ in detail.")
    return outputs


def _as_with(job: Job, bench: Bench, switch: str, prediction: Prediction) -> tuple[Model, str]:
    assert isinstance(job.model, TensorFlowModel) and prediction.amp is not None
    path, by_name = bench.new_path(f"{switch}{job.model.suffix}"), job.graph.by_name
    if switch == "tf32":
        ops = [by_name[op.name] for op in prediction.ops if op.tf32_applies and can_narrow(by_name[op.name])]
        job.model.write_with_tf32_rounding(ops, path)
        return read_model(path), f"the operands of {count(len(ops), 'op')} rounded to 10 mantissa bits"
    ops = [op for op in map(by_name.__getitem__, prediction.amp.converted) if op.is_heavy and can_narrow(op)]
    job.model.write_narrowed(ops, prediction.amp.dtype, path)
    return read_model(
        path
    ), f"the {count(len(ops), 'heavy op')} that the pass converts in {prediction.amp.dtype}"
