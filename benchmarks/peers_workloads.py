"""Builds the three models that `tune` and its peers race on: python peers_workloads.py FOLDER"""

import os
import sys

import numpy as np
import tensorflow as tf
from workloads import calibrated_mobilenet, keras, save

GAN_WIDTHS = (8, 16, 16, 32, 32, 64, 64, 128, 128, 256, 512)
SAMPLES, TAPS = 16384, 31
TOKENS, VOCABULARY, WIDTH, HEADS = 128, 2000, 128, 2


def drawn(shape, fan_in):
    return np.float32(np.random.randn(*shape) * fan_in**-0.5)


def speech_gan(path):
    """After tensorflow#42941, whose PReLU is written out by hand."""

    def activated(y):
        alpha = np.float32(np.random.uniform(0.1, 0.3, y.shape[3]))
        return tf.nn.relu(y) + alpha * (y - tf.abs(y)) * 0.5

    def halved(y, filters):
        return tf.nn.conv2d(y, drawn((TAPS, 1, y.shape[3], filters), TAPS * y.shape[3]), (2, 1), "SAME")

    def doubled(y, filters):
        kernel = drawn((TAPS, 1, filters, y.shape[3]), TAPS * y.shape[3] / 2)
        return tf.nn.conv2d_transpose(y, kernel, (1, y.shape[1] * 2, 1, filters), (2, 1), "SAME")

    @tf.function(input_signature=[tf.TensorSpec((1, SAMPLES, 1, 1), name="x")])
    def generator(x):
        encoded = []
        for filters in GAN_WIDTHS:
            encoded.append(halved(x, filters))
            x = activated(encoded[-1])
        for skip in reversed(encoded[:-1]):
            x = tf.concat([activated(doubled(x, skip.shape[3])), skip], axis=3)
        return tf.tanh(doubled(x, 1))

    traced = [generator.get_concrete_function()]
    with open(path + ".tflite", "wb") as file:
        file.write(tf.lite.TFLiteConverter.from_concrete_functions(traced, tf.Module()).convert())


def xla_depthwise(path):
    """After tensorflow#59772. Its twin has the same weights, and no XLA."""
    model = calibrated_mobilenet()
    for suffix, xla in (("", True), ("_twin", False)):
        save(model, (8, 96, 96, 3), path + suffix, model.weights, xla)


def einsum_encoder(path):
    """After NVIDIA/tensorflow#39: two BERT layers, with every product an Einsum."""
    size = WIDTH // HEADS
    shapes = dict.fromkeys(("query", "key", "value"), (WIDTH, HEADS, size))
    shapes |= {"merge": (HEADS, size, WIDTH), "widen": (WIDTH, 4 * WIDTH), "narrow": (4 * WIDTH, WIDTH)}
    embeddings = tf.Variable(drawn((VOCABULARY, WIDTH), 1))
    stack = [{name: tf.Variable(drawn(shape, WIDTH)) for name, shape in shapes.items()} for _ in range(2)]

    def normalized(y):
        centre, spread = tf.nn.moments(y, axes=[-1], keepdims=True)
        return (y - centre) * tf.math.rsqrt(spread + 1e-6)

    def layer(y, w):
        query, key, value = (tf.einsum("btw,whs->bths", y, w[name]) for name in ("query", "key", "value"))
        scores = tf.nn.softmax(tf.einsum("bkhs,bqhs->bhqk", key, query) / size**0.5)
        context = tf.einsum("bhqk,bkhs->bqhs", scores, value)
        y = normalized(y + tf.einsum("bths,hsw->btw", context, w["merge"]))
        inner = tf.nn.relu(tf.einsum("btw,wi->bti", y, w["widen"]))
        return normalized(y + tf.einsum("bti,iw->btw", inner, w["narrow"]))

    @tf.function(input_signature=[tf.TensorSpec((None, TOKENS), tf.int32, "x")])
    def encoder(x):
        return {"y": layer(layer(tf.gather(embeddings, x), stack[0]), stack[1])}

    module = tf.Module()
    module.held = [embeddings, stack]
    tf.saved_model.save(module, path, {"serving_default": encoder.get_concrete_function()})


if __name__ == "__main__":
    for build in (speech_gan, xla_depthwise, einsum_encoder):
        keras.utils.set_random_seed(0)
        build(os.path.join(sys.argv[1], build.__name__))
