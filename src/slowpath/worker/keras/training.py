"""One training step of a Keras model, and labels for it."""

from __future__ import annotations

from typing import Any, Callable, Mapping

import numpy as np
import tensorflow as tf

from .library import has_slots, is_own, optimizer_of, raw_variable
from .optimizers import fresh_optimizer

Step = Callable[[Any], Any]
STAND_IN_RATE = 1e-6


def has_own_step(model: Any) -> bool:
    """Whether fit() would work on it as it is."""
    if is_own(type(model).train_step) and is_own(type(model).compile):
        return True
    has_loss = getattr(model, "loss", None) or model.losses
    return optimizer_of(model) is not None and bool(
        has_loss or is_own(type(model).train_step) or is_own(getattr(type(model), "compute_loss", tf.add))
    )


def own_step(model: Any, labels: Any) -> Step:
    def step(x: Any) -> Any:
        logs = dict(model.train_step(x if labels is None else (x, labels)))
        # A count of right answers moves in steps, so rounding alone can change it.
        return {name: value for name, value in logs.items() if "loss" in name} or logs

    return step


def stand_in_step(model: Any, labels: Any) -> Step:
    """Mean squared error and plain gradient descent."""

    def step(x: Any) -> Any:
        weights = [raw_variable(each) for each in model.trainable_weights]
        with tf.GradientTape() as tape:
            pairs = zip(tf.nest.flatten(model(x, training=True)), tf.nest.flatten(labels))
            loss = tf.add_n([tf.reduce_mean((tf.cast(y, tf.float32) - wanted) ** 2) for y, wanted in pairs])
        for weight, gradient in zip(weights, tape.gradient(loss, weights)):
            if gradient is not None:
                weight.assign_sub(STAND_IN_RATE * tf.convert_to_tensor(gradient))
        return {"loss": loss}

    return step


def spare_optimizer(model: Any) -> Any:
    """A first step builds the optimizer, so an unused one gets a double."""
    optimizer = optimizer_of(model)
    if not hasattr(optimizer, "get_config") or has_slots(optimizer):
        return optimizer
    return fresh_optimizer(optimizer, model.trainable_variables, model.trainable_variables)


def made_up_labels(model: Any, outputs: Any, for_own_loss: bool) -> Any:
    """The same in every process and for every input, so that only the model can move the loss."""
    random, flat = np.random.RandomState(0), tf.nest.flatten(outputs)
    losses = _loss_names(model, outputs) if for_own_loss else [""] * len(flat)
    labels = []
    for output, loss in zip(flat, losses):
        shape = [size or 1 for size in output.shape]
        if "categorical" in loss or "kl" in loss:
            classes = random.randint(0, shape[-1], shape[:-1])
            values = classes if "sparse" in loss else classes[..., None] == np.arange(shape[-1])
        else:
            values = random.randint(0, 2, shape) if "binary" in loss else random.uniform(0, 1, shape)
        labels.append(tf.constant(np.asarray(values, "int32" if "sparse" in loss else "float32")))
    return tf.nest.pack_sequence_as(outputs, labels)


def _loss_names(model: Any, outputs: Any) -> list[str]:
    loss, count = getattr(model, "loss", None), len(tf.nest.flatten(outputs))
    if isinstance(loss, Mapping):
        names = sorted(outputs) if isinstance(outputs, Mapping) else getattr(model, "output_names", [])
        losses = [loss.get(name) for name in names]
    else:
        losses = list(loss) if isinstance(loss, (list, tuple)) else [loss] * count
    losses += [None] * count
    return [
        (each if isinstance(each, str) else getattr(each, "__name__", type(each).__name__)).lower()
        for each in losses[:count]
    ]
