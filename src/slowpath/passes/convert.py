"""A model in another format, made by the runtime's own exporter or converter."""

from __future__ import annotations

from contextlib import closing

from slowpath.formats.model import Model
from slowpath.formats.recognise import read_model
from slowpath.graph.debugging import debug_ops
from slowpath.graph.view import Graph
from slowpath.measure.runner import Runner
from slowpath.measure.verify.outputs import EXACT
from slowpath.passes.base import Pass, PassContext, PassResult
from slowpath.passes.tensorflow.leave_xla import leave_xla

LOSES_CHECKS = "The original's assertions and other debug ops may not survive conversion to LiteRT."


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
        path, source = pool.new_path("converted.tflite"), saved.source(pool.new_path("runnable"))
        request = {"source": source, "signature": ops.signature, "target": str(path), "quantize": quantize}
        pool.spare_worker().task("convert", "converting the model to LiteRT", **request)
        return PassResult(read_model(path))

    return Pass("litert", EXACT, convert, caveat=LOSES_CHECKS if debug_ops(graph) else "", converts=True)
