"""The JSON from which Keras 2 rebuilds a model out of a SavedModel. Left as it is, it brings 16 bits back."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

WIDER = {
    **dict.fromkeys(["float16", "bfloat16", "half", "mixed_float16", "mixed_bfloat16"], "float32"),
    **dict.fromkeys(["DT_HALF", "DT_BFLOAT16"], "DT_FLOAT"),
}
TYPE_KEYS = ("dtype", "type", "serialized", "policy")
INPUT_DESCRIPTIONS = ("save_spec", "full_save_spec", "input_spec")


def widen(holders: Mapping[int, Any], object_graph: Any, keep_inputs: bool) -> None:
    """`holders` are the messages with a `metadata` field, by their object's number."""
    top_layers = {child.node_id for node in object_graph.nodes[:1] for child in node.children}
    for number, holder in holders.items():
        try:
            original = json.loads(holder.metadata)
        except ValueError:
            continue  # Keras could not read it either
        if keep_inputs and number in top_layers and _is_input_layer(original):
            continue
        widened = _widened(original, is_type=False)
        if keep_inputs and number == 0:
            _put_inputs_back(original, widened)
        if widened != original:
            holder.metadata = json.dumps(widened)


def _widened(value: Any, is_type: bool) -> Any:
    """Only strings under a key that holds a type change: a layer or a word may be called 'float16' too."""
    if isinstance(value, list):
        return [_widened(item, is_type) for item in value]
    if not isinstance(value, dict):
        return WIDER.get(value, value) if is_type and isinstance(value, str) else value
    return {key: _widened(item, is_type or key.lower().endswith(TYPE_KEYS)) for key, item in value.items()}


def _is_input_layer(config: Any) -> bool:
    return isinstance(config, dict) and config.get("class_name") == "InputLayer"


def _put_inputs_back(original: Any, widened: Any) -> None:
    widened.update({key: original[key] for key in INPUT_DESCRIPTIONS if key in original})
    for before, after in [(original, widened), (original.get("model_config"), widened.get("model_config"))]:
        config = (before or {}).get("config")
        for index, layer in enumerate(config.get("layers", []) if isinstance(config, dict) else []):
            if _is_input_layer(layer):
                after["config"]["layers"][index] = layer
