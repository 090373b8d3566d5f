"""16-bit compute into float32."""

from __future__ import annotations

from pathlib import Path

from slowpath.formats.model import GetWorker, Model
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.measure.outputs import PRECISION_CHANGE
from slowpath.results.errors import Refusal
from slowpath.rewrites.rewrite import ModelRewrite

NOTHING_TO_WIDEN = "The model has no 16-bit floats to convert."


def to_float32(keep_io: bool = True) -> ModelRewrite:
    def write(model: Model, path: Path, get_worker: GetWorker) -> None:
        if not isinstance(model, TensorFlowModel):
            raise Refusal("A .tflite file cannot be retyped: cast its SavedModel, and convert that again.")
        if not model.write_float32(path, keep_io, get_worker):
            raise Refusal(NOTHING_TO_WIDEN)

    return ModelRewrite("cast-to-float32", PRECISION_CHANGE, write)
