"""The prediction that a verb starts from under --target. Nothing is timed."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from slowpath.backends.tensorflow.forecast import describe_stack, forecast, forecast_litert, forecast_outline
from slowpath.formats.keras.model import KerasModel
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.hardware.targets import find_target
from slowpath.job import Job
from slowpath.measure.pool import WorkerPool, open_pool
from slowpath.results.errors import CannotRun, SlowpathError
from slowpath.results.options import PathLike
from slowpath.results.prediction import Prediction, Target
from slowpath.results.report import Report

UNLIMITED_SECONDS = 1e9


def target_of(job: Job) -> Target:
    assert job.options.target is not None
    return find_target(job.options.target, job.options.device)


@dataclass(frozen=True)
class Pools:
    """Both are on this CPU. The TensorFlow of `asked` stands for the target's, and `runs` loads the model."""

    asked: WorkerPool
    runs: WorkerPool


@contextmanager
def predicting(job: Job) -> Iterator[tuple[Pools, Prediction]]:
    """Fills in the report's prediction and findings."""
    target, report = target_of(job), job.report
    if job.graph.network:
        forecast_outline(job, target)  # for a model that then does not load
    found = report.findings, report.notes, report.switches
    try:
        with job.pool(opens=False) as pool, ExitStack() as stack:
            asked = pool
            if target.onednn and job.model.runtime == "tensorflow":
                # Grappler runs its bfloat16 pass only in a process that started with oneDNN on.
                fresh = stack.enter_context(open_pool(pool.options, "tensorflow")) if pool.host else pool
                asked = fresh.variant(onednn=True)
            pools = Pools(asked, pool if pool.host else asked)
            if isinstance(job.model, KerasModel):
                pools = _trace(job, pools)
            if job.model.runtime == "tensorflow":
                prediction = forecast(job, pools.asked, target, ops_of(job), job.graph)
            else:
                prediction = forecast_litert(job, target)
            found = report.findings, report.notes, report.switches
            yield pools, prediction
    except CannotRun:  # the static report that a failure gets is about this machine
        report.findings, report.notes, report.switches = found
        raise


def _trace(job: Job, pools: Pools) -> Pools:
    """A target's TensorFlow may be too old for a Keras model, and then slowpath's own traces it."""

    def trace_in(where: WorkerPool) -> None:
        # The budget lowers only a batch that will be run.
        runs = job.report.command != "check"
        job.open(where if runs else replace(where, options=replace(where.options, budget=UNLIMITED_SECONDS)))

    pool = pools.runs
    try:
        trace_in(pool)
        return pools
    except SlowpathError as error:
        if pool.host or pool.settings.interpreter == sys.executable:
            raise
        asked, own = pool.variant(keras=None), pool.variant(interpreter=sys.executable)
        old = asked.facts["version"]
        trace_in(own)
        job.caveat(f"TensorFlow {own.facts['version']} traced the model, as {old} cannot. {error.message}")
        return Pools(asked, own)


def ops_of(job: Job) -> TensorFlowModel:
    model = job.model.traced if isinstance(job.model, KerasModel) else job.model
    assert isinstance(model, TensorFlowModel)
    return model


def aim(job: Job, pool: WorkerPool, dtype: str) -> Target | None:
    """For `cast`: says in the report which target the result is for, if there is one."""
    if not job.options.target:
        return None
    target, dtype = target_of(job), dtype.removeprefix("mixed_")
    describe_stack(job, pool, target)
    job.report.prediction = Prediction(target, job.report.input, pool.facts["version"])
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
