"""A model in another format, made by the runtime's own exporter or converter."""

from __future__ import annotations

from slowpath.formats.model import Model
from slowpath.formats.recognise import read_model
from slowpath.measure.pool import WorkerPool
from slowpath.measure.runner import Runner


def exported(pool: WorkerPool, model: Model) -> Model:
    """A Keras model as a SavedModel."""
    folder = pool.new_path("exported")
    runner = Runner(pool, model, shared=pool.spare_worker())
    runner.export(folder)
    runner.close()
    return read_model(folder)


def to_litert(pool: WorkerPool, model: Model, signature: str, quantize: bool = False) -> Model:
    pool.say("Converting to LiteRT")
    is_keras = model.graph(signature).network is not None
    saved = exported(pool, model) if is_keras else model
    signature = saved.graph(None if is_keras else signature).signature
    path, source = pool.new_path("converted.tflite"), saved.source(pool.new_path("runnable"))
    request = {"source": source, "signature": signature, "target": str(path), "quantize": quantize}
    pool.spare_worker().task("convert", "converting the model to LiteRT", **request)
    return read_model(path)
