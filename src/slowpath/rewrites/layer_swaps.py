"""Keras layers swapped for others that compute the same, with the same weights and name."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from slowpath.formats.keras.config import Config
from slowpath.formats.keras.model import KerasModel
from slowpath.formats.keras.swaps import Swap
from slowpath.formats.model import GetWorker, Model
from slowpath.graph.layers import Layer
from slowpath.measure.outputs import tolerance_in
from slowpath.results.errors import Reason, Refusal
from slowpath.rewrites.rewrite import ModelRewrite


def swap_layers(name: str, layers: Sequence[Layer], swap: Swap, in_source: str) -> ModelRewrite:
    stored = [layer.name for layer in layers if layer.is_stored]

    def write(model: Model, path: Path, get_worker: GetWorker) -> Model:
        assert isinstance(model, KerasModel)
        if not stored:
            raise Refusal(
                Reason.USER_CODE, f"The model's own code makes these layers. In its source: {in_source}"
            )
        return model.with_layers(dict.fromkeys(stored, swap), path, get_worker)

    tolerance = tolerance_in(layer.compute_type for layer in layers)
    names = tuple(stored or (layer.name for layer in layers))
    return ModelRewrite(name, tolerance, write, names, in_source=in_source)


def drop_arguments(entry: Config, *names: str) -> None:
    """From the calls that a Functional model makes of the layer."""
    for node in entry.get("inbound_nodes", []):
        if isinstance(node, dict):
            node["kwargs"] = {key: value for key, value in node.get("kwargs", {}).items() if key not in names}
