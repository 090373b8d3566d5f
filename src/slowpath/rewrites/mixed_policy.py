"""A Keras model's layers under a mixed policy."""

from __future__ import annotations

from pathlib import Path

from slowpath.formats.keras.model import KerasModel
from slowpath.formats.model import GetWorker, Model
from slowpath.measure.outputs import PRECISION_CHANGE
from slowpath.rewrites.rewrite import ModelRewrite


def to_mixed_policy(policy: str) -> ModelRewrite:
    def write(model: Model, path: Path, get_worker: GetWorker) -> Model:
        assert isinstance(model, KerasModel)
        return model.mixed(policy, path, get_worker)

    in_source = (
        f"Call keras.mixed_precision.set_global_policy('{policy}') before building it, "
        "and give its last layer dtype='float32'."
    )
    return ModelRewrite(f"cast-to-{policy.replace('_', '-')}", PRECISION_CHANGE, write, in_source=in_source)
