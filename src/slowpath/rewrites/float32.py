"""16-bit and 64-bit compute into float32."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from slowpath.formats.keras.model import KerasModel
from slowpath.formats.keras.policies import FROM_16_BITS, FROM_64_BITS
from slowpath.formats.model import GetWorker, Model
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.measure.outputs import PRECISION_CHANGE
from slowpath.results.errors import Reason, Refusal
from slowpath.rewrites.rewrite import ModelRewrite

NOTHING_TO_WIDEN = "The model has no 16-bit floats to convert."
IN_SOURCE = "Call keras.mixed_precision.set_global_policy('float32') before building it."


def to_float32(keep_io: bool = True) -> ModelRewrite:
    def write(model: Model, path: Path, get_worker: GetWorker) -> Model | None:
        if isinstance(model, KerasModel):
            return _retyped(FROM_16_BITS, NOTHING_TO_WIDEN, model, path, get_worker)
        if not isinstance(model, TensorFlowModel):
            raise Refusal(
                Reason.FORMAT,
                "A .tflite file cannot be retyped: cast its SavedModel, and convert that again.",
            )
        if not model.write_float32(path, keep_io, get_worker):
            raise Refusal(Reason.UNSUPPORTED, NOTHING_TO_WIDEN)
        return None

    return ModelRewrite("cast-to-float32", PRECISION_CHANGE, write, in_source=IN_SOURCE)


def from_float64() -> ModelRewrite:
    return ModelRewrite(
        "float64-to-float32",
        PRECISION_CHANGE,
        partial(_retyped, FROM_64_BITS, "Its configuration names no float64: that is in its own code."),
        gives_up="it gives up float64's precision",
        in_source="Remove set_floatx('float64') and dtype='float64' before building it.",
    )


def all_to_float32() -> ModelRewrite:
    """For a Keras model that is asked to be float32, whatever it is now."""
    write = partial(_retyped, FROM_16_BITS | FROM_64_BITS, NOTHING_TO_WIDEN)
    return ModelRewrite("cast-to-float32", PRECISION_CHANGE, write, in_source=IN_SOURCE)


def _retyped(names: dict[str, str], refusal: str, model: Model, path: Path, get_worker: GetWorker) -> Model:
    assert isinstance(model, KerasModel)
    result = model.retyped(names, path, get_worker)
    if result is None:
        raise Refusal(Reason.UNSUPPORTED, refusal)
    return result
