"""A layer that works on the last axis alone, taken out of TimeDistributed."""

from __future__ import annotations

from collections.abc import Sequence

from slowpath.formats.keras.config import Config
from slowpath.graph.layers import Layer
from slowpath.passes.base import Pass
from slowpath.passes.keras.layer_swaps import drop_arguments, swap_layers
from slowpath.results.errors import Reason, Refusal

IN_SOURCE = "Use Dense(...) in place of TimeDistributed(Dense(...)): it already works on each step."
ON_THE_LAST_AXIS = ("Dense", "Activation", "ReLU", "LeakyReLU", "ELU")


def wrapped_type(layer: Layer) -> str:
    inner = layer.config.get("layer")
    return str(inner.get("class_name")) if isinstance(inner, dict) else "layer"


def can_unwrap(layer: Layer) -> bool:
    return wrapped_type(layer) in ON_THE_LAST_AXIS


def unwrapped(layers: Sequence[Layer], has_masks: bool) -> Pass:
    return swap_layers("unwrap-time-distributed", layers, _refuse if has_masks else _swap, IN_SOURCE)


def _refuse(entry: Config) -> None:
    raise Refusal(
        Reason.CHANGES_BEHAVIOUR,
        "The model has masks. The wrapper drops a mask and the bare layer passes it on, "
        f"so padded inputs could give other results. If that is what you want: {IN_SOURCE}",
    )


def _swap(entry: Config) -> None:
    wrapper, inner = entry["config"], entry["config"]["layer"]
    entry.update({key: inner[key] for key in ("module", "class_name", "registered_name") if key in inner})
    is_trainable = wrapper.get("trainable", True) and inner["config"].get("trainable", True)
    entry["config"] = {**inner["config"], "name": wrapper["name"], "trainable": is_trainable}
    drop_arguments(entry, "mask", "training")
