"""The switches that `compare` can flip: how to run a model off and on, and how to tell that one engaged.

A new switch is one `sides` function, one `engaged` function and one line in SWITCHES.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial

from slowpath.commands.intake import FIXED_AT_START
from slowpath.diagnose.gpu import amp_engaged, tf32_engaged
from slowpath.formats.keras.model import KerasModel
from slowpath.formats.litert import weights
from slowpath.formats.litert.model import LiteRTModel
from slowpath.formats.model import Model
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.graph.cost import share_of_flops
from slowpath.graph.view import HALF_TYPES, Graph, Op
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.pool import WorkerPool
from slowpath.passes.base import Pass
from slowpath.passes.convert import to_litert
from slowpath.passes.precision.float32 import to_float32
from slowpath.passes.precision.mixed_policy import to_mixed_policy
from slowpath.passes.precision.narrow import to_16_bits
from slowpath.passes.precision.quantize import dynamic_range_quantization
from slowpath.passes.tensorflow.compile_signature import compile_signature
from slowpath.passes.tensorflow.leave_xla import leave_xla
from slowpath.results.errors import Refusal, SlowpathError
from slowpath.results.measurements import Engaged, engaged_by_share
from slowpath.results.wording import count, listed, percent
from slowpath.rules.precision.half_precision_on_cpu import half_ops


@dataclass(frozen=True)
class Setup:
    """Where one side runs, and how its model is made. Making it may fail, which counts as a crash."""

    pool: WorkerPool
    model: Callable[[], Model]
    caveat: str | None = None


@dataclass(frozen=True)
class SwitchKind:
    title: str
    runtimes: tuple[str, ...]
    sides: Callable[[WorkerPool, Model, Graph], tuple[Setup, Setup]]
    engaged: Callable[[LoadedModel], tuple[Engaged, str]]


def _xla(pool: WorkerPool, model: Model, graph: Graph) -> tuple[Setup, Setup]:
    if isinstance(model, KerasModel):
        off, on = (Setup(pool, partial(model.used, jit_compile=value)) for value in (False, True))
        return off, on
    if graph.compiled_ops:
        return Setup(pool, partial(leave_xla(graph.compiled_ops).apply, model, pool)), Setup(
            pool, lambda: model
        )
    assert isinstance(model, TensorFlowModel)
    off, function = Setup(pool, lambda: model), model.signature_function(graph)
    if function is None:
        clustered = pool.variant(auto_jit=True)
        caveat = f"On is auto-clustering: TF_XLA_FLAGS='{clustered.settings.variables['TF_XLA_FLAGS']}'."
        return off, Setup(clustered, lambda: model, caveat)

    def compiled() -> Model:
        return compile_signature(graph, keeps_behaviour=False).apply(model, pool)

    return off, Setup(pool, compiled, "On is the signature as if exported with jit_compile=True.")


def _setting(name: str, pool: WorkerPool, model: Model, graph: Graph) -> tuple[Setup, Setup]:
    if model.host:
        raise SlowpathError(f"The switch {name} does not apply to a live model.", FIXED_AT_START)
    off, on = (Setup(pool.variant(**{name: value}), lambda: model) for value in (False, True))
    return off, on


def _gpu_setting(name: str, pool: WorkerPool, model: Model, graph: Graph) -> tuple[Setup, Setup]:
    if pool.facts["device"] != "gpu":
        raise SlowpathError(
            f"The switch {name} belongs to a GPU, and none is in use here.",
            "Predict it for one, as in --target a100.",
        )
    return _setting(name, pool, model, graph)


def _converted(pool: WorkerPool, model: Model, graph: Graph, quantize: bool = False) -> Setup:
    if pool.options.train:
        raise SlowpathError("A converted model has no training step.", "Leave out --train, or the labels.")
    return Setup(pool.for_runtime("litert"), partial(to_litert, pool, model, graph.signature, quantize))


def _litert(pool: WorkerPool, model: Model, graph: Graph) -> tuple[Setup, Setup]:
    return Setup(pool, lambda: model), _converted(pool, model, graph)


def _quantized_ops(graph: Graph) -> list[Op]:
    return [op for op in graph.ops if any(each.quantization and each.is_constant for each in op.inputs)]


def _quantization(pool: WorkerPool, model: Model, graph: Graph) -> tuple[Setup, Setup]:
    if not isinstance(model, LiteRTModel):
        on = _converted(pool, model, graph, quantize=True)
        caveat = "Both sides are converted to LiteRT; on is dynamic-range quantization (Optimize.DEFAULT)."
        return _converted(pool, model, graph), Setup(on.pool, on.model, caveat)

    def edited(edit: Callable[..., object]) -> Callable[[], Model]:
        return lambda: model.edited_copy(edit, pool.new_path("reweighted.tflite"))

    if _quantized_ops(graph):
        caveat = "Off is this file with its weights back in float32, not the model from before quantization."
        return Setup(pool, edited(weights.dequantize), caveat), Setup(pool, lambda: model)
    return Setup(pool, lambda: model), Setup(
        pool, _rewritten(dynamic_range_quantization(), model, pool), "On is dynamic-range quantization."
    )


def _rewritten(rewrite: Pass, model: Model, pool: WorkerPool) -> Callable[[], Model]:
    """A Keras model that cannot be edited has not crashed: there is just nothing to race it against."""
    if not isinstance(model, KerasModel):
        return partial(rewrite.apply, model, pool)
    try:
        result = rewrite.apply(model, pool)
    except Refusal as refusal:
        raise SlowpathError(refusal.message, "Build both models, and compare the two.") from None
    return lambda: result


def _mixed(dtype: str, pool: WorkerPool, model: Model, graph: Graph) -> tuple[Setup, Setup]:
    present = {op.dtype for op in half_ops(graph)}
    if dtype in present:
        return Setup(pool, _rewritten(to_float32(), model, pool)), Setup(pool, lambda: model)
    if present:
        other = f"mixed-{present.pop()}"
        raise SlowpathError(
            f"The model is {other} already.", f"Use --switch {other}, or cast it to float32 first."
        )

    if graph.network:
        return Setup(pool, lambda: model), Setup(
            pool, _rewritten(to_mixed_policy(f"mixed_{dtype}"), model, pool)
        )

    def narrowed() -> Model:
        return to_16_bits([op for op in graph.heavy_ops if op.dtype == "float32"], dtype).apply(model, pool)

    caveat = f"On has only the convolutions and matrix products in {dtype}; Keras narrows more."
    return Setup(pool, lambda: model), Setup(pool, narrowed, caveat)


def _by_backend(backend: str, on: LoadedModel) -> tuple[Engaged, str]:
    return on.profile.engagement(backend) if on.profile else ("unknown", "no trace was taken")


def _by_flops(ops: list[Op], what: str, on: LoadedModel) -> tuple[Engaged, str]:
    heavy = on.graph.heavy_ops
    share = share_of_flops(ops, heavy, on.shapes)
    reason = f"the graph that ran has {count(len(ops), 'op')} {what}"
    if share is None:
        return ("no" if not ops else "yes" if set(heavy) <= set(ops) else "partly"), reason
    return ("no" if not ops else engaged_by_share(share)), f"{reason}, with {percent(share)} of the FLOPs"


def _mixed_engaged(dtype: str, on: LoadedModel) -> tuple[Engaged, str]:
    return _by_flops([op for op in half_ops(on.graph) if op.dtype == dtype], f"in {dtype}", on)


def _quantization_engaged(on: LoadedModel) -> tuple[Engaged, str]:
    return _by_flops(_quantized_ops(on.graph), "with quantized weights", on)


def _litert_engaged(on: LoadedModel) -> tuple[Engaged, str]:
    return (
        "yes",
        f"it converted to {count(len(on.graph.ops), 'built-in op')}, which {on.facts['runtime']} ran",
    )


TENSORFLOW, LITERT = ("tensorflow",), ("litert",)
SWITCHES = {
    "xla": SwitchKind("XLA", TENSORFLOW, _xla, partial(_by_backend, "xla")),
    "onednn": SwitchKind("oneDNN", TENSORFLOW, partial(_setting, "onednn"), partial(_by_backend, "onednn")),
    "tf32": SwitchKind("TF32", TENSORFLOW, partial(_gpu_setting, "tf32"), tf32_engaged),
    "amp": SwitchKind("amp", TENSORFLOW, partial(_gpu_setting, "amp"), amp_engaged),
    "xnnpack": SwitchKind("XNNPACK", LITERT, partial(_setting, "xnnpack"), partial(_by_backend, "xnnpack")),
    "litert": SwitchKind("LiteRT", TENSORFLOW, _litert, _litert_engaged),
    "quantization": SwitchKind("quantization", TENSORFLOW + LITERT, _quantization, _quantization_engaged),
    **{
        f"mixed-{dtype}": SwitchKind(
            f"mixed_{dtype}", TENSORFLOW, partial(_mixed, dtype), partial(_mixed_engaged, dtype)
        )
        for dtype in HALF_TYPES
    },
}


def find_switch(name: str, model: Model) -> str:
    """The switch's own name, once it is known to suit the model."""
    key = name.lower().replace("_", "-")
    if key not in SWITCHES:
        near = get_close_matches(key, SWITCHES, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"The switches are {listed(SWITCHES, most=99)}."
        raise SlowpathError(f"There is no switch called {name!r}.", hint)
    if model.runtime not in SWITCHES[key].runtimes:
        wanted = "a SavedModel or GraphDef" if model.runtime == "litert" else "a .tflite file"
        suited = listed((each for each, kind in SWITCHES.items() if model.runtime in kind.runtimes), most=99)
        raise SlowpathError(f"The switch {key} needs {wanted}.", f"This model's switches are {suited}.")
    return key
