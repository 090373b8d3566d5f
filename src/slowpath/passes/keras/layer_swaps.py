"""Keras layers swapped for others that compute the same, with the same weights and name."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from pathlib import Path

from slowpath.formats.keras.config import Config, layer_entries, name_of
from slowpath.formats.keras.model import Edit, KerasModel
from slowpath.formats.model import GetWorker, Model
from slowpath.graph.layers import Layer
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.verify.outputs import tolerance_in
from slowpath.passes.base import Pass, by_format
from slowpath.results.errors import Reason, Refusal, Rejected
from slowpath.results.measurements import Outputs
from slowpath.results.wording import count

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
    return Pass(
        name, tolerance, by_format({KerasModel: write}), names, in_source=in_source, review=_in_isolation
    )


def _in_isolation(original: LoadedModel, candidate: Model, outputs: Outputs) -> Outputs:
    """A first loss says nothing of gradients, and a model with constant outputs says nothing at all."""
    model, tolerance = original.model, outputs.tolerance
    assert isinstance(model, KerasModel) and isinstance(candidate, KerasModel)
    if outputs.verdict == "different" or (outputs.verdict == "equal" and not model.use.is_training):
        return outputs
    request = {"origin": model.origin, "swaps": candidate.swaps}
    try:
        error = original.runner.worker.job("keras.swaps", "swap_error", "running a layer alone", **request)
    except Rejected as failure:
        return Outputs("unproven", None, tolerance, f"a new layer does not run alone: {failure.cause}")
    alone = f"the outputs and gradients of {count(len(candidate.swaps), 'new layer')} alone are"
    if error > tolerance:
        return Outputs("different", error, tolerance, f"{alone} off by {error:.1e}")
    rest = outputs.reason if outputs.verdict == "equal" else f"for the whole model, {outputs.reason}"
    return Outputs("equal", max(error, outputs.error or 0), tolerance, f"{alone} within {error:.1e}; {rest}")


def drop_arguments(entry: Config, *names: str) -> None:
    """From the calls that a Functional model makes of the layer."""
    for node in entry.get("inbound_nodes", []):
        if isinstance(node, dict):
            node["kwargs"] = {key: value for key, value in node.get("kwargs", {}).items() if key not in names}
