"""A Keras model's layers under a mixed policy."""

from __future__ import annotations

from pathlib import Path

from slowpath.formats.keras.config import members_of, parts_of
from slowpath.formats.keras.model import Edit, KerasModel
from slowpath.formats.model import GetWorker, Model
from slowpath.measure.verify.outputs import PRECISION_CHANGE
from slowpath.passes.base import Pass, by_format
from slowpath.passes.precision.keras_policies import FROM_16_BITS, mixed, retyped
from slowpath.results.errors import Reason, Refusal


def to_mixed_policy(policy: str) -> Pass:
    def write(model: KerasModel, path: Path, get_worker: GetWorker) -> Model:
        config = mixed(model.config, policy)
        names = dict.fromkeys(["float32", "float64", "mixed_float16", "mixed_bfloat16"], policy)
        if retyped(config, FROM_16_BITS) == config and not model.has_unlisted(names):
            raise Refusal(
                Reason.USER_CODE,
                "Each of its layers gives an output, and so stays float32."
                if members_of(config) or parts_of(config)
                else "Its own code makes its layers, so the file does not hold their types.",
            )
        edit = Edit(config, names, loss_scaling=model.loss_scaling(policy == "mixed_float16"))
        return model.edited(edit, path, get_worker)

    in_source = (
        f"Call keras.mixed_precision.set_global_policy('{policy}') before building it, "
        "and give its last layer dtype='float32'."
    )
    name = f"cast-to-{policy.replace('_', '-')}"
    return Pass(name, PRECISION_CHANGE, by_format({KerasModel: write}), in_source=in_source)
