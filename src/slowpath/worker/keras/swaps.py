"""Layers that were swapped for others: saving their weights, and holding each to the old one, alone."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from . import copies
from .configs import from_config
from .facts import input_shape_of
from .library import all_layers, raw_variable
from .live import held, restore

ASSUMED_SIZE = 17


def save_swapped(origin: dict[str, Any], edit: dict[str, Any], path: str) -> None:
    """Keras files a layer's weights under its class, so only it can write them."""
    restore()
    copies.copy_model(held(origin).target, edit, None).save(path)


def swap_error(origin: dict[str, Any], swaps: dict[str, Any]) -> float:
    """The worst relative error of any new layer's output, and of its gradients for its input and weights."""
    model = held(origin).target
    errors = []
    for old in (each for each in all_layers(model) if each.name in swaps):
        shape = [2, *(size or ASSUMED_SIZE for size in (input_shape_of(old) or [])[1:])]
        x = tf.cast(np.random.RandomState(0).standard_normal(shape), old.compute_dtype)
        new = from_config(model, swaps[old.name])
        new(x)
        copies.copy_values(old.weights, new.weights)
        for before, after in zip(_output_and_gradients(old, x), _output_and_gradients(new, x)):
            errors.append(np.linalg.norm(after - before) / (np.linalg.norm(before) + 1e-30))
    return float(np.nan_to_num(np.max(errors), nan=1.0))


def _output_and_gradients(layer: Any, x: Any) -> list[Any]:
    sources = [x, *map(raw_variable, layer.trainable_weights)]
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x)
    upstream = tf.cast(np.random.RandomState(1).standard_normal(tuple(y.shape)), y.dtype)
    results = [y, *tape.gradient(y, sources, upstream)]
    return [tf.cast(each, tf.float64).numpy().ravel() for each in results]
