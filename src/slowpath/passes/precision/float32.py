"""16-bit and 64-bit compute into float32."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from slowpath.formats.keras.model import Edit, KerasModel
from slowpath.formats.model import GetWorker, Model
from slowpath.formats.tensorflow.frozen import FrozenGraph
from slowpath.formats.tensorflow.saved_model import SavedModel
from slowpath.measure.verify.outputs import PRECISION_CHANGE
from slowpath.passes.base import Pass, by_format
from slowpath.passes.precision.keras_policies import FROM_16_BITS, FROM_64_BITS, retyped
from slowpath.passes.precision.widen_files import widen_frozen_graph, widen_saved_model
from slowpath.results.findings import Tradeoff


def to_float32(keep_io: bool = True, keras_types: Mapping[str, str] = FROM_16_BITS) -> Pass:
    make = by_format(
        {
            KerasModel: partial(_retyped, keras_types),
            SavedModel: partial(widen_saved_model, keep_io),
            FrozenGraph: partial(widen_frozen_graph, keep_io),
        },
        otherwise="A .tflite file cannot be retyped: cast its SavedModel, and convert that again.",
    )
    return Pass(
        "cast-to-float32",
        PRECISION_CHANGE,
        make,
        no_match="The model has no 16-bit floats to convert.",
        retypes_io=not keep_io,
        widens="it computes in float32",
        in_source="Call keras.mixed_precision.set_global_policy('float32') before building it.",
    )


def from_float64() -> Pass:
    return Pass(
        "float64-to-float32",
        PRECISION_CHANGE,
        by_format({KerasModel: partial(_retyped, FROM_64_BITS)}),
        tradeoffs=(Tradeoff("precision", "it gives up float64's precision"),),
        no_match="Its configuration names no float64: that is in its own code.",
        in_source="Remove set_floatx('float64') and dtype='float64' before building it.",
    )


def all_to_float32() -> Pass:
    """For a Keras model that is asked to be float32, whatever it is now."""
    return to_float32(keras_types=FROM_16_BITS | FROM_64_BITS)


def _retyped(names: Mapping[str, str], model: KerasModel, path: Path, get_worker: GetWorker) -> Model | None:
    config = retyped(model.config, names)
    if config == model.config and not model.has_unlisted(names):
        return None
    loss_scaling = model.loss_scaling(False) if "mixed_float16" in names else None
    return model.edited(Edit(config, names, loss_scaling=loss_scaling), path, get_worker)
