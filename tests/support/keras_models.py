"""Small models for whichever Keras this TensorFlow brings: 3, or 2 on TensorFlow 2.15."""

import contextlib

import numpy as np
import tensorflow as tf

from support.command import noise

keras = tf.keras
layers = keras.layers
IS_KERAS_3 = hasattr(keras, "ops")


@contextlib.contextmanager
def policy(name, library=keras):
    library.mixed_precision.set_global_policy(name)
    try:
        yield
    finally:
        library.mixed_precision.set_global_policy("float32")


def nested(library=keras):
    """With a nested model, both wrappers, a cell and a shared layer."""
    kinds = library.layers
    inner = library.Sequential([library.Input((6, 8)), kinds.Dense(8, "relu", name="deep")], name="inner")
    x = library.Input((6, 8), name="x")
    shared = kinds.Dense(8, name="shared")
    y = shared(shared(inner(x)))
    y = kinds.TimeDistributed(kinds.Dense(8, name="each"), name="spread")(y)
    y = kinds.Bidirectional(kinds.GRU(4, return_sequences=True, name="gru"), name="both")(y)
    y = kinds.RNN(kinds.SimpleRNNCell(8, name="cell"), name="rnn")(y)
    return library.Model(x, kinds.Dense(3, name="out", dtype="float32")(y), name="nested")


def grouped(library=keras, groups=8, filters=16):
    kinds = library.layers
    x = library.Input((12, 12, 8), name="x")
    y = kinds.Conv2D(filters, 3, 2, "same", groups=groups, activation="relu", name="spatial")(x)
    y = kinds.Dropout(0.3, name="drop")(kinds.BatchNormalization(name="norm")(y))
    return library.Model(x, kinds.Dense(3, name="out")(kinds.Flatten(name="flat")(y)), name="grouped")


def data_for(model, rows=8):
    return noise(rows, *model.inputs[0].shape[1:]), noise(rows, *model.outputs[0].shape[1:], seed=1)


def trained(model, data=None, optimizer="adam", **settings):
    model.compile(optimizer, "mse", metrics=["mae"], **settings)
    for _ in range(3):
        model.train_on_batch(*(data or data_for(model)))
    return model


def optimizer_state(model):
    inner = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    variables = inner.variables if isinstance(inner.variables, list) else inner.variables()
    return [np.array(each.numpy()).ravel() for each in variables]


def scales_loss(model):
    return hasattr(model.optimizer, "inner_optimizer")


def policies(model):
    inside = [each for each in model._flatten_layers() if each.weights and not hasattr(each, "update_state")]
    return {each.name: each.dtype_policy.name for each in inside if not hasattr(each, "layers")}


def assert_same(before, after):
    assert len(before) == len(after)
    for old, new in zip(before, after, strict=True):
        np.testing.assert_array_equal(np.ravel(old), np.ravel(new))


class Subclassed(keras.Model):
    def __init__(self, width=16, **settings):
        super().__init__(**settings)
        self.hidden, self.last = layers.Dense(width, "relu"), layers.Dense(3, dtype="float32")

    def call(self, x):
        return self.last(self.hidden(x))
