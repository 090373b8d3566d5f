"""A convolution with one input channel in each group, as the depthwise layer that it is."""

from __future__ import annotations

from collections.abc import Sequence

from slowpath.formats.keras.config import Config
from slowpath.graph.layers import Layer
from slowpath.passes.base import Pass
from slowpath.passes.keras.layer_swaps import swap_layers

IN_SOURCE = "Use DepthwiseConv2D(kernel_size) in place of Conv2D(channels, kernel_size, groups=channels)."
GROUPED_ONLY = ("filters", "groups", "lora_rank", "lora_alpha")


def can_swap(layer: Layer) -> bool:
    """A constraint names axes of the kernel, whose last two change places."""
    settings = layer.config
    is_plain = not settings.get("kernel_constraint") and not settings.get("lora_rank")
    return is_plain and settings.get("padding") != "causal" and len(set(settings.get("strides", ()))) <= 1


def as_depthwise_layers(layers: Sequence[Layer]) -> Pass:
    return swap_layers("depthwise-layers", layers, _swap, IN_SOURCE)


def _swap(entry: Config) -> None:
    old = entry["config"]
    entry["class_name"] = "Depthwise" + entry["class_name"]
    entry["config"] = {
        key if key == "kernel_size" else key.replace("kernel_", "depthwise_"): value
        for key, value in old.items()
        if key not in GROUPED_ONLY
    }
    entry["config"]["depth_multiplier"] = old["filters"] // old["groups"]
