"""The switches that `compare` can flip on a TensorFlow model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from slowpath.backends.plans import SwitchKind, Variation
from slowpath.backends.switching import (
    Sides,
    by_setting,
    engaged_by_flops,
    engaged_by_kernels,
    quantization_engaged,
)
from slowpath.backends.tensorflow.casts import plan_cast
from slowpath.backends.tensorflow.gpu import amp_engaged, tf32_engaged
from slowpath.backends.tensorflow.shipping import SERVING_CAVEAT
from slowpath.formats.keras.model import KerasModel
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.graph.view import HALF_TYPES
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.pool import WorkerPool
from slowpath.passes.base import Pass, PassContext, in_memory
from slowpath.passes.convert import to_litert
from slowpath.passes.precision.float32 import to_float32
from slowpath.passes.tensorflow.compile_signature import compile_signature
from slowpath.passes.tensorflow.leave_xla import leave_xla
from slowpath.results.errors import Refusal, SlowpathError
from slowpath.results.measurements import Engaged
from slowpath.results.wording import count


def _xla(job: Job, pool: WorkerPool) -> Sides:
    model, graph, as_it_is = job.model, job.graph, Variation(pool)
    if isinstance(model, KerasModel):
        off, on = (in_memory("jit_compile", model.called_with_xla(each)) for each in (False, True))
        return Variation(pool, off), Variation(pool, on)
    if graph.compiled_ops:
        return Variation(pool, leave_xla(graph.compiled_ops)), replace(as_it_is, caveats=(SERVING_CAVEAT,))
    assert isinstance(model, TensorFlowModel)
    if model.signature_function(graph) is None:
        clustered = pool.variant(auto_jit=True)
        caveat = f"On is auto-clustering: TF_XLA_FLAGS='{clustered.settings.variables['TF_XLA_FLAGS']}'."
        return as_it_is, Variation(clustered, caveats=(caveat,))
    caveats = SERVING_CAVEAT, "On is the signature as if exported with jit_compile=True."
    return as_it_is, Variation(pool, compile_signature(graph, keeps_behaviour=False), caveats=caveats)


def _gpu_setting(name: str, job: Job, pool: WorkerPool) -> Sides:
    if pool.facts["device"] != "gpu":
        raise SlowpathError(
            f"The switch {name} belongs to a GPU, and none is in use here.",
            "Predict it for one, as in --target a100.",
        )
    return by_setting(name, job, pool)


def _converted(job: Job, pool: WorkerPool, quantize: bool = False) -> Variation:
    if pool.options.train:
        raise SlowpathError("A converted model has no training step.", "Leave out --train, or the labels.")
    return Variation(pool.for_runtime("litert"), to_litert(job.graph, quantize))


def _quantization(job: Job, pool: WorkerPool) -> Sides:
    caveat = "Both sides are converted to LiteRT; on is dynamic-range quantization (Optimize.DEFAULT)."
    return _converted(job, pool), replace(_converted(job, pool, quantize=True), caveats=(caveat,))


def _mixed(dtype: str, job: Job, pool: WorkerPool) -> Sides:
    """On is what `cast` would write."""
    present = {op.dtype for op in job.graph.half_ops}
    if dtype in present:
        return _retyped(job, pool, to_float32()), Variation(pool)
    if present:
        other = f"mixed-{present.pop()}"
        raise SlowpathError(
            f"The model is {other} already.", f"Use --switch {other}, or cast it to float32 first."
        )
    return Variation(pool), _retyped(job, pool, plan_cast(job, pool, f"mixed_{dtype}", False, None).step)


def _retyped(job: Job, pool: WorkerPool, step: Pass) -> Variation:
    """A model that cannot be edited has not crashed: there is just nothing to race it against."""
    try:
        return Variation(pool, in_memory(step.name, step.run_or_keep(job.model, PassContext(pool)).model))
    except Refusal as refusal:
        raise SlowpathError(refusal.message, "Build both models, and compare the two.") from None


def _mixed_engaged(dtype: str, on: LoadedModel) -> tuple[Engaged, str]:
    return engaged_by_flops([op for op in on.graph.half_ops if op.dtype == dtype], f"in {dtype}", on)


def _litert_engaged(on: LoadedModel) -> tuple[Engaged, str]:
    ops = count(len(on.graph.ops), "built-in op")
    return "yes", f"it converted to {ops}, which {on.facts['runtime']} ran"


SWITCHES = {
    "xla": SwitchKind("XLA", _xla, partial(engaged_by_kernels, "xla")),
    "onednn": SwitchKind("oneDNN", partial(by_setting, "onednn"), partial(engaged_by_kernels, "onednn")),
    "tf32": SwitchKind("TF32", partial(_gpu_setting, "tf32"), tf32_engaged),
    "amp": SwitchKind("amp", partial(_gpu_setting, "amp"), amp_engaged),
    "litert": SwitchKind(
        "LiteRT", lambda job, pool: (Variation(pool), _converted(job, pool)), _litert_engaged
    ),
    "quantization": SwitchKind("quantization", _quantization, quantization_engaged),
    **{
        f"mixed-{dtype}": SwitchKind(f"mixed_{dtype}", partial(_mixed, dtype), partial(_mixed_engaged, dtype))
        for dtype in HALF_TYPES
    },
}
