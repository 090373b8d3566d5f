"""The JSON from which Keras 2 rebuilds a model out of a SavedModel. Left as it is, it brings 16 bits back."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

from slowpath.formats.keras.policies import FROM_16_BITS, retyped


def widen(holders: Iterable[Any]) -> None:
    """`holders` are messages with a `metadata` field. Inputs widen too: op layers cannot mix two types."""
    for holder in holders:
        try:
            original = json.loads(holder.metadata)
        except ValueError:
            continue  # Keras could not read it either
        widened = retyped(original, FROM_16_BITS)
        if widened != original:
            holder.metadata = json.dumps(widened)


def holds_code(holders: Iterable[Any]) -> bool:
    """A Lambda layer is stored as code, which runs when Keras loads the model."""
    return any(re.search(r'"class_name": ?"Lambda"|"function_type"', holder.metadata) for holder in holders)
