"""A model in another format, made by the runtime's own exporter or converter."""

from __future__ import annotations

from contextlib import closing

from slowpath.formats.litert.model import LiteRTModel
from slowpath.formats.model import Model
from slowpath.formats.recognise import read_model
from slowpath.graph.debugging import debug_ops
from slowpath.graph.view import Graph
from slowpath.measure.pool import WorkerPool
from slowpath.measure.runner import Runner
from slowpath.measure.verify.outputs import EXACT
from slowpath.passes import convertible
from slowpath.passes.base import Pass, PassContext, PassResult
from slowpath.passes.tensorflow.leave_xla import leave_xla
from slowpath.results.findings import Tradeoff

LOSES_CHECKS = Tradeoff("checks", "its assertions and other debug ops may not survive conversion to LiteRT")


def to_saved_model() -> Pass:
    """For a Keras model."""
    return Pass("savedmodel", EXACT, _export, converts=True)


def _export(model: Model, context: PassContext) -> PassResult:
    pool, folder = context.pool, context.pool.new_path("exported")
    with closing(Runner(pool, model, shared=pool.spare_worker())) as runner:
        runner.export(folder)
    return PassResult(read_model(folder))


def to_litert(graph: Graph, quantize: bool = False) -> Pass:
    """`quantize` is the converter's dynamic-range quantization."""

    def convert(model: Model, context: PassContext) -> PassResult:
        pool = context.pool
        pool.say("Converting to LiteRT")
        saved = _export(model, context).model if graph.network else model
        ops = saved.graph(None if graph.network else graph.signature)
        if ops.compiled_ops:  # LiteRT has no XLA
            saved = leave_xla(ops.compiled_ops).require(saved, context).model
        if lowerings := convertible.lowerings_in(saved.graph(ops.signature)):
            repaired = context.path_for(saved)
            saved.write_replaced(lowerings, repaired)
            saved = read_model(repaired)
        converted = _converted(saved, ops.signature, quantize, pool)
        if _lost_its_weights(converted):
            converted = _converted(saved, ops.signature, quantize, pool, reload=True)
        return PassResult(converted.with_recurrence_mended(context.path_for(converted)))

    return Pass(
        "litert", EXACT, convert, tradeoffs=(LOSES_CHECKS,) if debug_ops(graph) else (), converts=True
    )


def _converted(
    model: Model, signature: str, quantize: bool, pool: WorkerPool, reload: bool = False
) -> LiteRTModel:
    path, source = pool.new_path("converted.tflite"), model.source(pool.new_path("runnable"))
    request = {"source": source, "signature": signature, "target": str(path), "quantize": quantize}
    pool.spare_worker().task("convert", "converting the model to LiteRT", reload=reload, **request)
    return LiteRTModel(path)


def _lost_its_weights(model: LiteRTModel) -> bool:
    """Of Keras 3 layers that tf.saved_model.save wrote, the converter keeps the variables and no values."""
    operations = {op.operation for op in model.ops}
    return "read_variable" in operations and "assign_variable" not in operations
