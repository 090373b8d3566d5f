"""Candidates in another format: a Keras model as a SavedModel, TensorFlow as LiteRT, float as quantized."""

from __future__ import annotations

from functools import partial

from slowpath.engine.candidate import Candidate
from slowpath.engine.tournament.heats import Race
from slowpath.formats.model import Model
from slowpath.measure.inputs.input_shapes import free_sizes_in
from slowpath.measure.inputs.workload import Workload
from slowpath.measure.runner import Arrays
from slowpath.passes.convert import exported, to_litert
from slowpath.passes.precision import quantize
from slowpath.passes.precision.float32 import to_float32
from slowpath.passes.tensorflow.leave_xla import leave_xla
from slowpath.rules.precision.half_precision_on_cpu import half_ops

INT8 = "int8"


def as_saved_model(race: Race, source: Candidate) -> Candidate | None:
    pool = source.recipe.pool
    return race.enter(source.recipe.converted("savedmodel", pool), lambda: exported(pool, source.model))


def as_litert(race: Race, source: Candidate) -> Candidate | None:
    """LiteRT has neither XLA nor 16-bit kernels, so the model leaves both first."""
    pool, graph, recipe = source.recipe.pool, source.whole.graph, source.recipe
    rewrites = [leave_xla(graph.compiled_ops)] if graph.compiled_ops else []
    if half_ops(graph):
        rewrites.append(to_float32())
        recipe = recipe.then(rewrites[-1].name, rewrites[-1].tolerance)

    def convert() -> Model:
        model = source.model
        for rewrite in rewrites:
            model = rewrite.apply(model, pool)
        return to_litert(pool, model, graph.signature)

    on_litert = pool.for_runtime("litert").variant(device=None, keras=None, onednn=None)
    return race.enter(recipe.converted("litert", on_litert), convert)


def as_quantized(race: Race, source: Candidate) -> list[Candidate]:
    pool, samples = source.recipe.pool, _for_calibration(source.whole.workload)
    steps = (
        quantize.dynamic_range_quantization(),
        quantize.int8_quantization(source.whole.graph.signature, samples),
    )
    entered = (
        race.enter(source.recipe.then(each.name), partial(each.apply, source.model, pool)) for each in steps
    )
    return [each for each in entered if each]


def _for_calibration(workload: Workload) -> list[Arrays]:
    """Not all of the data, so that the error is also measured on inputs that did not set the ranges."""
    if len(workload.given) > 1:
        return workload.given[:-1]
    batch, _ = free_sizes_in(workload.graph, workload.shapes)
    return [workload.rows(slice(0, batch // 2)).feeds] if batch and batch > 1 else workload.given
