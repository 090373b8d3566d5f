"""An .h5 file: the configuration and the compile settings are attributes of its root."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

import h5py

from slowpath.formats.keras import loss_scaling
from slowpath.formats.keras.file import KerasFile, damaged
from slowpath.formats.keras.model import Edit
from slowpath.results.errors import SlowpathError

WRAPPER = "loss_scale_optimizer"


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


class KerasHdf5(KerasFile):
    format = "h5"
    suffix = ".h5"

    def __init__(self, path: Path) -> None:
        try:
            with h5py.File(path, "r", locking=False) as file:
                self._attributes = dict(file.attrs)
                holds_weights = "layer_names" in file.attrs or bool({"layers", "vars"} & set(file))
            config, self._training = (
                json.loads(_text(self._attributes.get(name, "null")))
                for name in ("model_config", "training_config")
            )
        except (OSError, ValueError, KeyError, RuntimeError, TypeError):
            raise damaged(path) from None
        if config is None and holds_weights:
            raise SlowpathError(
                f"{path} holds weights only, and not the model that they belong to.",
                "Build the model and call load_weights; then give model.save('model.keras'), "
                "or call slowpath.check(model, x) from Python.",
            )
        if config is None:
            raise SlowpathError(f"{path} is an HDF5 file with no Keras model in it.", "Give a saved model.")
        # Neither Keras restores jit_compile from this format.
        version = _text(self._attributes.get("keras_version", "2"))
        super().__init__(path, config, version, False, self._training)

    def _reread(self, path: Path) -> KerasFile:
        return KerasHdf5(path)

    def _write(self, edit: Edit, weights: Path, path: Path) -> None:
        shutil.copyfile(weights, path)
        with h5py.File(path, "r+") as file:
            attributes = {**self._attributes, "model_config": json.dumps(edit.config)}
            optimizer = (self._training or {}).get("optimizer_config")
            if optimizer and edit.loss_scaling not in (None, loss_scaling.is_scaled(optimizer)):
                optimizer = self._switch_loss_scaling(file, optimizer)
                attributes["training_config"] = json.dumps({**self._training, "optimizer_config": optimizer})
            for name, value in attributes.items():
                # Before 2.5, Keras decodes these without looking, so they keep the type that they had.
                is_bytes = isinstance(self._attributes[name], bytes) and isinstance(value, str)
                file.attrs[name] = value.encode() if is_bytes else value

    def _switch_loss_scaling(self, file: Any, optimizer: Any) -> Any:
        is_scaled, keras = loss_scaling.is_scaled(optimizer), self.keras or 2
        own = loss_scaling.wrapper_state(keras)
        if own and "optimizer_weights" in file:
            group = file["optimizer_weights"]
            names = list(map(_text, group.attrs["weight_names"]))
            if is_scaled:
                for name in names[: len(own)]:
                    del group[name]
            else:
                group.update({f"{WRAPPER}/{name}": values for name, values in own.items()})
            names = names[len(own) :] if is_scaled else [*(f"{WRAPPER}/{name}" for name in own), *names]
            group.attrs["weight_names"] = [name.encode() for name in names]
        if not is_scaled:
            return loss_scaling.scaled(optimizer, keras)
        return loss_scaling.as_in_hdf5(loss_scaling.unscaled(optimizer), keras)
