"""A model's layers as the rest of slowpath sees them."""

from __future__ import annotations

from collections import Counter
from typing import Any

from slowpath.formats.keras.config import Config, Inputs, swappable_names
from slowpath.graph.layers import Layer, Network
from slowpath.graph.view import Graph, Kind, Op, Tensor, give_unique_names

KINDS = {
    "Depthwise": Kind.DEPTHWISE_CONV,
    "Separable": Kind.DEPTHWISE_CONV,
    "Conv": Kind.CONV,
    "Dense": Kind.MATMUL,
    "InputLayer": Kind.CONSTANT,
}


def outline(signature: str, inputs: Inputs, network: Network) -> Graph:
    """One op for each layer, unconnected: all that is known without Keras."""
    ops = [
        Op(
            layer.name,
            layer.type,
            next((kind for word, kind in KINDS.items() if word in layer.type), Kind.OTHER),
            ("", layer.name),
            layer.compute_type,
            [],
            [],
            compiled_in=("model",) * network.jit_compile,
        )
        for layer in network.layers
    ]
    give_unique_names(ops)
    tensors = {name: Tensor(name, dtype, shape) for name, (dtype, shape) in inputs.items()}
    return Graph(signature, tensors, {}, ops, network)


def described_layers(described: list[dict[str, Any]], config: Config) -> tuple[Layer, ...]:
    """An edit finds a layer by its name, so one that shares its name counts as not stored."""
    uses = Counter(each["name"] for each in described)
    stored = {name for name in swappable_names(config) if uses[name] == 1}
    return tuple(
        Layer(
            each["name"],
            each["type"],
            each["policy"],
            each["config"],
            each["input_shape"] and tuple(each["input_shape"]),
            tuple(map(tuple, each["weights"])),
            each["name"] in stored,
            each["meets_mask"],
        )
        for each in described
    )
