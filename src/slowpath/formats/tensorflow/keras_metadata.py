"""The JSON from which Keras 2 rebuilds a model out of a SavedModel. Left as it is, it brings 16 bits back."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

WIDER = {
    **dict.fromkeys(["float16", "bfloat16", "half", "mixed_float16", "mixed_bfloat16"], "float32"),
    **dict.fromkeys(["DT_HALF", "DT_BFLOAT16"], "DT_FLOAT"),
}
TYPE_KEYS = ("dtype", "type", "serialized", "policy")


def widen(holders: Iterable[Any]) -> None:
    """`holders` are messages with a `metadata` field. Inputs widen too: op layers cannot mix two types."""
    for holder in holders:
        try:
            original = json.loads(holder.metadata)
        except ValueError:
            continue  # Keras could not read it either
        widened = _widened(original, is_type=False)
        if widened != original:
            holder.metadata = json.dumps(widened)


def holds_code(holders: Iterable[Any]) -> bool:
    """A Lambda layer is stored as code, which runs when Keras loads the model."""
    return any(re.search(r'"class_name": ?"Lambda"|"function_type"', holder.metadata) for holder in holders)


def _widened(value: Any, is_type: bool) -> Any:
    """Only strings under a key that holds a type change: a layer or a word may be called 'float16' too."""
    if isinstance(value, list):
        return [_widened(item, is_type) for item in value]
    if not isinstance(value, dict):
        return WIDER.get(value, value) if is_type and isinstance(value, str) else value
    return {key: _widened(item, is_type or key.lower().endswith(TYPE_KEYS)) for key, item in value.items()}
