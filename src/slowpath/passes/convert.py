"""A model in another format, made by the runtime's own exporter or converter."""

from __future__ import annotations

from slowpath.formats.model import Model
from slowpath.formats.recognise import read_model
from slowpath.measure.bench import Bench
from slowpath.measure.runner import Runner


def exported(bench: Bench, model: Model) -> Model:
    """A Keras model as a SavedModel."""
    folder = bench.new_path("exported")
    runner = Runner(bench, model, shared=bench.spare_worker())
    runner.export(folder)
    runner.close()
    return read_model(folder)


def to_litert(bench: Bench, model: Model, signature: str, quantize: bool = False) -> Model:
    bench.say("Converting to LiteRT")
    is_keras = model.graph(signature).network is not None
    saved = exported(bench, model) if is_keras else model
    signature = saved.graph(None if is_keras else signature).signature
    path, source = bench.new_path("converted.tflite"), saved.source(bench.new_path("runnable"))
    request = {"source": source, "signature": signature, "target": str(path), "quantize": quantize}
    bench.spare_worker().task("convert", "converting the model to LiteRT", **request)
    return read_model(path)
