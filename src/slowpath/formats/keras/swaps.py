"""Putting one layer in the place of another, in a model's configuration."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping

from slowpath.formats.keras.config import Config, layer_entries, name_of

Swap = Callable[[Config], None]  # changes a layer's entry in place


def swapped(original: Config, swaps: Mapping[str, Swap]) -> tuple[Config, dict[str, Config]]:
    """The new configuration, and the new entries by name."""
    config = copy.deepcopy(original)
    entries = [entry for entry in layer_entries(config) if name_of(entry) in swaps]
    for entry in entries:
        swaps[name_of(entry)](entry)
    return config, {name_of(entry): entry for entry in entries}
