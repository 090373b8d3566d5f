"""The ways to run a model in LiteRT that `tune` and `compare` try."""

from __future__ import annotations

from functools import partial

from slowpath.backends.plans import SwitchKind, Variation, switched
from slowpath.backends.switching import (
    Sides,
    by_setting,
    engaged_by_kernels,
    quantization_engaged,
    quantized_ops,
)
from slowpath.formats.keras.model import KerasModel
from slowpath.formats.model import Model
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.graph.view import Graph
from slowpath.job import Job
from slowpath.measure.inputs.files import rows_in
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.pool import WorkerPool
from slowpath.measure.runner import Arrays
from slowpath.measure.verify.recording import seconds_to_replay
from slowpath.passes.base import Pass
from slowpath.passes.convert import to_litert
from slowpath.passes.precision.float32 import to_float32
from slowpath.passes.precision.int8 import int8_quantization
from slowpath.passes.precision.quantize import (
    dequantized_weights,
    dynamic_range_quantization,
    float16_weights,
)

FEWEST_CALIBRATED, MOST_CALIBRATED = 24, 2048  # calls; the fewest hold the extremes
SLOWER_TO_CALIBRATE = 4  # it runs without XNNPACK


def convert_from(model: Model, graph: Graph) -> Pass | None:
    """LiteRT has no 16-bit kernels."""
    if not isinstance(model, TensorFlowModel | KerasModel):
        return None
    return to_litert(graph).after(to_float32()) if graph.half_ops else to_litert(graph)


def quantizations(loaded: LoadedModel) -> list[Pass]:
    """The likeliest winner first, in case time runs out: convolutions need int8 activations to gain."""
    graph = loaded.graph
    steps = [dynamic_range_quantization(graph), int8_quantization(graph, _for_calibration(loaded))]
    is_convolutional = 2 * sum(bool(op.conv) for op in graph.heavy_ops) > len(graph.heavy_ops)
    return [*(reversed(steps) if is_convolutional else steps), float16_weights(graph)]


def _for_calibration(loaded: LoadedModel) -> list[Arrays]:
    """The extremes, which come first, and all else that there is time for."""
    graph, calls = loaded.graph, loaded.workload.given
    if not calls:
        return []
    ms_a_row = loaded.steady.ms / rows_in(graph, loaded.workload.call.feeds)
    affordable = 1e3 * seconds_to_replay(loaded.pool.options) / (ms_a_row * rows_in(graph, calls[0]))
    return calls[: int(min(max(affordable / SLOWER_TO_CALIBRATE, FEWEST_CALIBRATED), MOST_CALIBRATED))]


def without_xnnpack(job: Job, base: LoadedModel) -> Variation | None:
    has_it = base.facts["device"] == "cpu" and not base.facts.get("lacks_xnnpack")
    return switched(base.pool, "xnnpack", "XNNPACK", False) if has_it else None


def _quantization(job: Job, pool: WorkerPool) -> Sides:
    if quantized_ops(job.graph):
        caveat = "Off is this file with its weights back in float32, not the model from before quantization."
        return Variation(pool, dequantized_weights(), caveats=(caveat,)), Variation(pool)
    caveat = "On is dynamic-range quantization."
    step = dynamic_range_quantization(job.graph, as_the_converter=True)
    return Variation(pool), Variation(pool, step, caveats=(caveat,))


SWITCHES = {
    "xnnpack": SwitchKind("XNNPACK", partial(by_setting, "xnnpack"), partial(engaged_by_kernels, "xnnpack")),
    "quantization": SwitchKind("quantization", _quantization, quantization_engaged),
}
