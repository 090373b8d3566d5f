"""What a Keras model in memory says about itself, as plain values."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import tensorflow as tf

from .library import (
    all_layers,
    has_call,
    inner_optimizer,
    is_keras_3,
    is_own,
    keras_of,
    optimizer_of,
    optimizer_variables,
    policy_of,
    raw_variable,
    steps_taken,
    sublayers,
    variables_of,
)
from .optimizers import follows_loss_scaling


def describe_model(model: Any) -> dict[str, Any]:
    keras = keras_of(model)
    layers = [each for each in all_layers(model)[1:] if not isinstance(each, keras.Model)]
    return {
        "keras": "3" if is_keras_3(keras) else "2",
        "layers": [_describe_layer(each) for each in layers],
        "layer_names": [each.name for each in model.layers] if not is_own(type(model)) else [],
        "jit_compile": bool(getattr(model, "jit_compile", False)),
        "run_eagerly": bool(getattr(model, "run_eagerly", False)),
        "has_call": has_call(model),
        "follows_loss_scaling": follows_loss_scaling(model),
        "optimizer": _describe_optimizer(optimizer_of(model)),
    }


def _describe_layer(layer: Any) -> dict[str, Any]:
    try:
        config = json.loads(json.dumps(layer.get_config(), default=str))
    except Exception:  # a custom layer need not have one
        config = {}
    return {
        "name": layer.name,
        "type": type(layer).__name__,
        "policy": policy_of(layer),
        "config": config,
        "input_shape": input_shape_of(layer),
        "weights": [] if sublayers(layer) else [list(each.shape) for each in variables_of(layer)],
        "meets_mask": _meets_mask(layer),
    }


def _meets_mask(layer: Any) -> bool:
    """Whether it makes a mask in its own code, or is called with one."""
    calls = [getattr(getattr(node, "arguments", None), "kwargs", {}) for node in layer._inbound_nodes]
    is_given_one = any(each is not None for call in calls for each in tf.nest.flatten(call.get("mask")))
    return is_given_one or is_own(type(layer).compute_mask) or getattr(layer, "mask", None) is not None


def input_shape_of(layer: Any) -> list[Any] | None:
    """None unless the layer takes one tensor."""
    readers: list[Any] = [lambda: layer.get_build_config()["input_shape"], lambda: layer.input_shape]
    for read in readers:
        try:
            return [None if size is None else int(size) for size in read()]
        except (AttributeError, KeyError, TypeError, ValueError):
            continue
    return None


def _describe_optimizer(optimizer: Any) -> dict[str, Any] | None:
    """`state` is one number that changes if any of its slots does."""
    if not hasattr(optimizer, "get_config"):
        return None
    inner = inner_optimizer(optimizer)
    slots = [raw_variable(each).numpy() for each in optimizer_variables(inner) if len(each.shape)]
    return {
        "type": type(inner).__name__,
        "steps": steps_taken(inner),
        "state": float(np.nan_to_num(sum(np.abs(each, dtype=np.float64).sum() for each in slots))),
        "scales_loss": inner is not optimizer,
    }
