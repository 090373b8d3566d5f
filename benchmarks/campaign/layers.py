"""The pieces that the models are made of, spelled as people and exporters spell them."""

import numpy as np
import tensorflow as tf


def _prelu(net, x):
    slopes = net.stored(net.random.uniform(0.02, 0.4, x.shape[-1]))
    return net.pick(
        lambda: tf.nn.relu(x) - slopes * tf.nn.relu(-x),
        lambda: tf.maximum(x, 0.0) + slopes * tf.minimum(x, 0.0),
        lambda: tf.nn.relu(x) + slopes * (x - tf.abs(x)) * 0.5,
    )()


def layer_norm(net, x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return net.biased((x - mean) * tf.math.rsqrt(variance + net.pick(1e-3, 1e-5, 1e-6)))


def _unit_length(net, x):
    return x / tf.sqrt(tf.reduce_sum(tf.square(x), -1, keepdims=True) + net.pick(1e-3, 1e-5, 1e-8))


def _rms_norm(net, x):
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + net.pick(1e-5, 1e-6))


ACTIVATIONS = (
    lambda net, x: tf.nn.relu(x),
    lambda net, x: tf.nn.relu(x),
    lambda net, x: tf.nn.relu6(x),
    lambda net, x: tf.tanh(x),
    lambda net, x: tf.nn.elu(x),
    lambda net, x: x * tf.sigmoid(x),
    lambda net, x: tf.nn.softplus(x),
    lambda net, x: x * tf.tanh(tf.nn.softplus(x)),
    lambda net, x: tf.nn.gelu(x, approximate=net.pick(False, True)),
    lambda net, x: tf.maximum(x, 0.1 * x),
    lambda net, x: tf.math.log1p(x * x),
    _prelu,
    _prelu,
    layer_norm,
    _unit_length,
    _rms_norm,
)


def activated(net, x):
    return net.pick(*ACTIVATIONS)(net, net.biased(x))


def spelled_out(net, x):
    """One that a clean-up matches, for a model that would else give the passes nothing to do."""
    return net.pick(_prelu, _prelu, layer_norm)(net, net.biased(x))


def levelled(net, x, natural):
    """Most trained models bring their input to about unit size. Some work on it as it comes."""
    size = np.sqrt(np.mean(natural.draw(net.random, (8, 64)) ** 2))
    return x * float(1 / size) if net.random.random() < 0.6 else x


def dense(net, x, units):
    weights = net.weights(x.shape[-1], units)
    return x @ weights if x.shape.rank == 2 else tf.tensordot(x, weights, 1)


def conv(net, x, filters, taps=3, strides=1, dilations=None, padding="SAME"):
    kernel = net.weights(*[taps] * (x.shape.rank - 2), x.shape[-1], filters)
    return tf.nn.convolution(x, kernel, strides, padding, dilations=dilations)


def transposed_conv(net, x, filters, taps, stride):
    rank, channels = x.shape.rank - 2, x.shape[-1]
    kernel = net.weights(*[taps] * rank, filters, channels, inputs=channels * (taps / stride) ** rank)
    batch, *sizes = (x.shape[axis] or tf.shape(x)[axis] for axis in range(rank + 1))
    shape = tf.stack([batch, *(size * stride for size in sizes), filters])
    transpose = (tf.nn.conv1d_transpose, tf.nn.conv2d_transpose, tf.nn.conv3d_transpose)[rank - 1]
    y = transpose(x, kernel, shape, stride, "SAME")
    y.set_shape([x.shape[0], *(size and size * stride for size in x.shape[1:-1]), filters])
    return y


def depthwise(net, x, taps=3, multiplier=1):
    kernel = net.weights(taps, taps, x.shape[-1], multiplier, inputs=taps**2)
    return tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME")


def embedded(net, x, rows, width):
    return tf.gather(net.weights(rows, width, inputs=1), x)


def attended(net, x, heads):
    _, steps, width = x.shape

    def projected():
        y = tf.reshape(net.biased(dense(net, x, width)), [-1, steps, heads, width // heads])
        return tf.transpose(y, [0, 2, 1, 3])

    scores = tf.matmul(projected(), projected(), transpose_b=True) / float(np.sqrt(width // heads))
    if net.pick(False, True):
        scores += np.float32(np.triu(np.full((steps, steps), net.pick(-1e4, -1e9)), 1))
    mixed = tf.transpose(tf.nn.softmax(scores) @ projected(), [0, 2, 1, 3])
    return dense(net, tf.reshape(mixed, [-1, steps, width]), width)
