"""`check` and `compare` with --target. Nothing is timed."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from slowpath.formats.keras.model import KerasModel
from slowpath.formats.model import Model
from slowpath.formats.recognise import read_model
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.hardware.targets import find_target
from slowpath.measure.bench import Bench, open_bench
from slowpath.measure.outputs import PRECISION_CHANGE
from slowpath.measure.runner import opened
from slowpath.results.errors import CannotRun, SlowpathError
from slowpath.results.measurements import Outputs
from slowpath.results.options import PathLike
from slowpath.results.prediction import Prediction, Target
from slowpath.results.report import Report
from slowpath.results.wording import count
from slowpath.rewrites.mixed_precision import can_narrow
from slowpath.workflows.conversion import exported
from slowpath.workflows.forecast import describe_stack, forecast, forecast_litert, forecast_outline
from slowpath.workflows.job import Job
from slowpath.workflows.on_the_cpu import outputs_of, run_original

PREDICTED_SWITCHES = ("amp", "tf32")
LARGEST_OP_BYTES = 2**29  # comparing keeps several copies of each output, some in float64
UNLIMITED_SECONDS = 1e9


def target_of(job: Job) -> Target:
    assert job.options.target is not None
    return find_target(job.options.target, job.options.device)


@dataclass(frozen=True)
class Benches:
    """Both are on this CPU. The TensorFlow of `asked` stands for the target's, and `runs` loads the model."""

    asked: Bench
    runs: Bench


@contextmanager
def predicting(job: Job) -> Iterator[tuple[Benches, Prediction]]:
    """Fills in the report's prediction and findings."""
    target, report = target_of(job), job.report
    if job.graph.network:
        forecast_outline(job, target)  # for a model that then does not load
    found = report.findings, report.notes, report.switches
    try:
        with job.bench(opens=False) as bench, ExitStack() as stack:
            asked = bench
            if target.onednn and job.model.runtime == "tensorflow":
                # Grappler runs its bfloat16 pass only in a process that started with oneDNN on.
                fresh = stack.enter_context(open_bench(bench.options, "tensorflow")) if bench.host else bench
                asked = fresh.variant(onednn=True)
            benches = Benches(asked, bench if bench.host else asked)
            if isinstance(job.model, KerasModel):
                benches = _trace(job, benches)
            if job.model.runtime == "tensorflow":
                prediction = forecast(job, benches.asked, target, _ops_of(job), job.graph)
            else:
                prediction = forecast_litert(job, target)
            found = report.findings, report.notes, report.switches
            yield benches, prediction
    except CannotRun:  # the static report that a failure gets is about this machine
        report.findings, report.notes, report.switches = found
        raise


def _trace(job: Job, benches: Benches) -> Benches:
    """A target's TensorFlow may be too old for a Keras model, and then slowpath's own traces it."""

    def trace_in(where: Bench) -> None:
        # The budget lowers only a batch that will be run.
        runs = job.report.command != "check"
        job.open(where if runs else replace(where, options=replace(where.options, budget=UNLIMITED_SECONDS)))

    bench = benches.runs
    try:
        trace_in(bench)
        return benches
    except SlowpathError as error:
        if bench.host or bench.settings.interpreter == sys.executable:
            raise
        asked, own = bench.variant(keras=None), bench.variant(interpreter=sys.executable)
        old = asked.facts["version"]
        trace_in(own)
        job.caveat(f"TensorFlow {own.facts['version']} traced the model, as {old} cannot. {error.message}")
        return Benches(asked, own)


def _ops_of(job: Job) -> TensorFlowModel:
    model = job.model.traced if isinstance(job.model, KerasModel) else job.model
    assert isinstance(model, TensorFlowModel)
    return model


def aim(job: Job, bench: Bench, dtype: str) -> Target | None:
    """For `cast`: says in the report which target the result is for, if there is one."""
    if not job.options.target:
        return None
    target, dtype = target_of(job), dtype.removeprefix("mixed_")
    describe_stack(job, bench, target)
    job.report.prediction = Prediction(target, job.report.input, bench.facts["version"])
    if dtype != "float32" and target.support_for(dtype) == "no":
        job.caveat(f"The {target.title} has no fast {dtype} arithmetic, so expect no gain there, or a loss.")
    return target


def check_for_target(job: Job, repro: PathLike | None = None, static: bool = False) -> Report:
    if repro:
        raise SlowpathError(
            "--repro needs measurements, and --target makes none.", "Leave out one of the two."
        )
    if static and job.graph.network:
        forecast_outline(job, target_of(job))
        job.caveat("amp, tf32 and missing kernels need the model's trace, which --static does not take.")
        return job.report
    with predicting(job):
        return job.report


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
    with predicting(job) as (benches, prediction):
        report.switches = [each for each in report.switches if each.name == name]
        if not report.switches:
            raise SlowpathError(f"{prediction.target.name} is a CPU, with no TF32.", "Name a GPU.")
        if verify:
            report.outputs = _outputs_with(job, benches, name, prediction)
    return report


def _outputs_with(job: Job, benches: Benches, switch: str, prediction: Prediction) -> Outputs:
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
    bench = benches.runs
    editable = _as_saved_model(job, bench) if isinstance(job.model, KerasModel) else job
    if editable is not job:
        prediction = forecast(editable, benches.asked, prediction.target, _ops_of(editable), editable.graph)
    changed, how = _as_with(editable, bench, switch, prediction)
    original = run_original(editable, bench)
    job.describe(original, mention_version=False)
    outputs = outputs_of(original, changed, tolerance)
    where = original.facts["device"].upper()
    job.caveat(
        f"The outputs are from this {where}, with {how}. The target's own kernels will differ in detail."
    )
    return outputs


def _as_saved_model(job: Job, bench: Bench) -> Job:
    """A trace cannot be edited, and its export can."""
    assert isinstance(job.model, KerasModel)
    saved = exported(bench, opened(bench, job.model.used(is_training=False)))
    other = Job("compare", saved, replace(job.options, train=None, shape=None, inputs=None), diagnoses=False)
    other.request = job.request
    if job.model.use.is_training:
        shapes = {name: each.fixed_shape or () for name, each in job.graph.inputs.items()}
        other.request = job.request if job.request.samples else replace(job.request, shapes=shapes)
        job.caveat("The outputs compared are those of a call, and not the gradients of a training step.")
    return other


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
