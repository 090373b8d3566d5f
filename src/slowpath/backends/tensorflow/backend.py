"""TensorFlow, which also runs Keras models."""

from __future__ import annotations

from slowpath.backends.base import Backend, Speeds
from slowpath.backends.tensorflow import machine, profiling, settings, shipping, warm_up
from slowpath.backends.tensorflow.casts import plan_cast
from slowpath.backends.tensorflow.forecast import forecast
from slowpath.backends.tensorflow.keras_setup import opened_job
from slowpath.backends.tensorflow.loader import loader
from slowpath.backends.tensorflow.mixed_graph import in_bfloat16
from slowpath.backends.tensorflow.repro import repro_side
from slowpath.backends.tensorflow.switches import SWITCHES
from slowpath.job import Job
from slowpath.measure.pool import WorkerPool
from slowpath.passes.convert import to_saved_model
from slowpath.results.errors import Rejected
from slowpath.results.wording import release_of
from slowpath.traces.join import TENSORFLOW_MATCHER

ONEDNN_FAILS = "The model fails with oneDNN on, so everything was measured with TF_ENABLE_ONEDNN_OPTS=0."


def _without_onednn(pool: WorkerPool, error: Rejected) -> tuple[WorkerPool, str] | None:
    """Some releases fuse 16-bit ops into oneDNN kernels that do not take 16 bits."""
    if "_Mkl" not in error.cause or pool.settings.onednn is not None or pool.host:
        return None
    return pool.variant(onednn=False), ONEDNN_FAILS


def _other_release(job: Job, version: str | None) -> list[str]:
    saved_by = job.model.saved_by
    if not (saved_by and version) or release_of(saved_by) == release_of(version):
        return []
    return [
        f"TensorFlow {saved_by} saved this model, and {version} measured it. "
        "A slowdown belongs to a version: --python measures on yours."
    ]


TENSORFLOW = Backend(
    name="tensorflow",
    title="TensorFlow",
    takes="a SavedModel or GraphDef",
    package="tensorflow",
    modules=("tensorflow",),
    loader=loader,
    opened=opened_job,
    workaround=_without_onednn,
    is_thread_safe=True,
    serves_batches=True,
    default_threads=machine.default_threads,
    thread_advice="Set TF_NUM_INTRAOP_THREADS={0} and TF_NUM_INTEROP_THREADS={0}.",
    caveats=_other_release,
    # The roofline is XNNPACK's, which healthy TensorFlow ops stay far below. Its dilated kernels are slower
    # than its plain ones.
    speeds=Speeds(slow_heavy=0.05, slow_light=0.05, dispatch_ms=0.3, short_call_ms=1.0, dilation_gain=0.5),
    trace=profiling.trace,
    observed_shapes=profiling.observed_shapes,
    shows_shapes_freely=False,
    kernel_set=lambda runner: "xla" if runner.pool.settings.xla else None,
    op_suffix=".pb",
    first_request=warm_up.time_first_request,
    why_no_warm_up=warm_up.why_no_warm_up,
    log_matcher=TENSORFLOW_MATCHER,
    repro_side=repro_side,
    export=lambda graph: to_saved_model() if graph.network else None,
    lossy_passes=in_bfloat16,
    settings_to_try=(settings.with_xla, settings.with_frozen_weights, settings.with_onednn_flipped),
    switches=SWITCHES,
    has_xla=True,
    dilates_any_conv=False,
    cast=plan_cast,
    forecast=forecast,
    examine=machine.examine,
    survey=machine.survey,
    finish=shipping.finish,
    loadable=shipping.loadable,
    variables=shipping.inherited_variables,
)
