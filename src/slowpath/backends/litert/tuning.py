"""The ways to run a model in LiteRT that `tune` and `compare` try."""

from __future__ import annotations

from dataclasses import replace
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
from slowpath.measure.inputs.input_shapes import dynamic_sizes_in
from slowpath.measure.inputs.workload import Workload
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.pool import WorkerPool
from slowpath.measure.runner import Arrays
from slowpath.passes.base import Pass
from slowpath.passes.convert import to_litert
from slowpath.passes.precision.float32 import to_float32
from slowpath.passes.precision.quantize import (
    dequantized_weights,
    dynamic_range_quantization,
    int8_quantization,
)

CLIPS = "Int8 clips values outside the ranges that --inputs showed, so give data like the real."


def convert_from(model: Model, graph: Graph) -> Pass | None:
    """LiteRT has no 16-bit kernels."""
    if not isinstance(model, TensorFlowModel | KerasModel):
        return None
    return to_litert(graph).after(to_float32()) if graph.half_ops else to_litert(graph)


def quantizations(loaded: LoadedModel) -> list[Pass]:
    int8 = int8_quantization(loaded.graph.signature, _for_calibration(loaded.workload))
    return [dynamic_range_quantization(), replace(int8, caveat=CLIPS)]


def _for_calibration(workload: Workload) -> list[Arrays]:
    """Not all of the data, so that the error is also measured on inputs that did not set the ranges."""
    if len(workload.given) > 1:
        return workload.given[:-1]
    batch, _ = dynamic_sizes_in(workload.graph, workload.shapes)
    return [workload.rows(slice(0, batch // 2)).feeds] if batch and batch > 1 else workload.given


def without_xnnpack(job: Job, base: LoadedModel) -> Variation | None:
    return None if base.facts.get("lacks_xnnpack") else switched(base.pool, "xnnpack", "XNNPACK", False)


def _quantization(job: Job, pool: WorkerPool) -> Sides:
    if quantized_ops(job.graph):
        caveat = "Off is this file with its weights back in float32, not the model from before quantization."
        return Variation(pool, dequantized_weights(), caveats=(caveat,)), Variation(pool)
    caveat = "On is dynamic-range quantization."
    return Variation(pool), Variation(pool, dynamic_range_quantization(), caveats=(caveat,))


SWITCHES = {
    "xnnpack": SwitchKind("XNNPACK", partial(by_setting, "xnnpack"), partial(engaged_by_kernels, "xnnpack")),
    "quantization": SwitchKind("quantization", _quantization, quantization_engaged),
}
