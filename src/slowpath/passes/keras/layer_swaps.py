"""Keras layers swapped for others that compute the same, with the same weights and name."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from pathlib import Path

from slowpath.formats.keras.config import Config, layer_entries, name_of
from slowpath.formats.keras.model import Edit, KerasModel
from slowpath.formats.model import GetWorker, Model
from slowpath.graph.layers import Layer
from slowpath.measure.verify.outputs import tolerance_in
from slowpath.passes.base import Pass, by_format
from slowpath.results.errors import Reason, Refusal

Swap = Callable[[Config], None]  # changes a layer's entry in place


def swap_layers(name: str, layers: Sequence[Layer], swap: Swap, in_source: str) -> Pass:
    stored = [layer.name for layer in layers if layer.is_stored]

    def write(model: KerasModel, path: Path, get_worker: GetWorker) -> Model:
        if not stored:
            raise Refusal(
                Reason.USER_CODE, f"The model's own code makes these layers. In its source: {in_source}"
            )
        config = copy.deepcopy(model.config)
        entries = [entry for entry in layer_entries(config) if name_of(entry) in stored]
        for entry in entries:
            swap(entry)
        swaps = {name_of(entry): entry for entry in entries}
        result = model.edited(Edit(config, swaps=swaps), path, get_worker)
        result.swaps = swaps
        return result

    tolerance = tolerance_in(layer.compute_type for layer in layers)
    names = tuple(stored or (layer.name for layer in layers))
    return Pass(name, tolerance, by_format({KerasModel: write}), names, in_source=in_source)


def drop_arguments(entry: Config, *names: str) -> None:
    """From the calls that a Functional model makes of the layer."""
    for node in entry.get("inbound_nodes", []):
        if isinstance(node, dict):
            node["kwargs"] = {key: value for key, value in node.get("kwargs", {}).items() if key not in names}
