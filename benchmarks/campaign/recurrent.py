"""Recurrent layers that the converter leaves as WHILE loops."""

import tensorflow as tf
from cases import pick, write
from distributions import AMOUNTS
from layers import levelled


def _layer(net, x, units):
    """A gated cell over [steps, batch, features], which may skip the steps that are masked."""
    kernel, recurrent = net.weights(x.shape[-1], 2 * units), net.weights(units, 2 * units)
    bias, first = net.weights(2 * units, inputs=10), net.weights(x.shape[1], units, inputs=4)
    mask, is_masked = x[..., :1] > -0.5, net.pick(False, False, True)
    steps = x.shape[0] or tf.shape(x)[0]

    def step(at, h, rows):
        opened, update = tf.split(tf.gather(x, at) @ kernel + h @ recurrent + bias, 2, -1)
        new = tf.sigmoid(opened) * h + tf.sigmoid(-opened) * tf.tanh(update)
        new = tf.where(tf.gather(mask, at), new, h) if is_masked else new
        return at + 1, new, rows.write(at, new)

    rows = tf.TensorArray(tf.float32, steps, element_shape=first.shape)
    _, last, rows = tf.while_loop(lambda at, *_: at < steps, step, (0, first, rows))
    return rows.stack(), last


def _with_smaller_weights(random):
    def quantize(converter):
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = types

    types = pick(random, [[], [tf.float16]])
    return pick(random, [None, quantize])


def stacked_loops(random, folder):
    natural, shape = pick(random, AMOUNTS), (pick(random, [1, 3]), pick(random, [2, 30, 75, 400]), 24)

    def model(net, x):
        x = tf.transpose(levelled(net, x, natural), [1, 0, 2])
        y, _ = _layer(net, x, 32)
        if net.pick(False, True):
            y = tf.concat([y, tf.reverse(_layer(net, tf.reverse(x, [0]), 8)[0], [0])], -1)
        y, last = _layer(net, y, net.pick(4, 24))
        return net.pick(tf.transpose(y, [1, 0, 2]), y[-1], last)

    return write(
        random, folder, model, shape, natural, "tflite", (1,), quantize=_with_smaller_weights(random)
    )


DESIGNS = (stacked_loops,)
