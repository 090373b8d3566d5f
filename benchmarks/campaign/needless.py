"""Models that do work which their outputs do not need."""

import numpy as np
import tensorflow as tf
from cases import pick, write
from distributions import IMAGES, SIGNALS
from layers import activated, conv, dense, depthwise, levelled


def _scaled(net, x):
    channels = x.shape[-1]
    scale = net.stored(net.random.uniform(0.5, 2, net.pick((), (channels,))))
    return net.biased(net.pick(lambda: x * scale, lambda: x / scale, lambda: -x)())


def unfolded_branches(random, folder):
    natural = pick(random, IMAGES)

    def model(net, x):
        y = activated(net, conv(net, levelled(net, x, natural), 8))
        for _ in range(2):
            branch = net.pick(lambda y: conv(net, y, 8), lambda y: depthwise(net, y))
            other = net.pick(lambda y: y, lambda y: conv(net, y, 8, 1))
            y = activated(net, _scaled(net, _scaled(net, branch(y)) + _scaled(net, other(y))))
        return conv(net, _scaled(net, y), 3, net.pick(1, 3), padding=net.pick("SAME", "VALID"))

    return write(random, folder, model, (1, 24, 24, 3), natural, free=(0, 1, 2))


def unrolled_steps(random, folder):
    shape, kinds = pick(random, [((1, 12, 16), SIGNALS), ((1, 6, 12, 12, 3), IMAGES)])
    natural = pick(random, kinds)

    def model(net, x):
        y, is_image = levelled(net, x, natural), len(shape) > 3
        weights = net.weights(*((3, 3, 3, 8) if is_image else (16, 8)))
        activation, pools = net.pick(tf.nn.relu, tf.tanh, tf.nn.swish), net.pick(False, True)

        def step(each):
            each = activation(tf.nn.conv2d(each, weights, 1, "SAME") if is_image else each @ weights)
            return tf.reduce_mean(each, [1, 2]) if is_image and pools else each

        slices = net.pick(lambda: tf.unstack(y, axis=1), lambda: [y[:, at] for at in range(shape[1])])()
        return tf.stack([step(each) for each in slices], 1)

    return write(random, folder, model, shape, natural, free=(0, *range(2, len(shape) - 1)))


def global_context(random, folder):
    natural = pick(random, IMAGES)

    def model(net, x):
        y = activated(net, conv(net, levelled(net, x, natural), 16))
        pooled = tf.tanh(conv(net, tf.reduce_mean(y, [1, 2], keepdims=True), 16, 1))
        size = tf.shape(y)[1:3]
        spread = net.pick(
            lambda: tf.image.resize(pooled, size, net.pick("nearest", "bilinear")),
            lambda: tf.tile(pooled, [1, size[0], size[1], 1]),
        )()
        joined = net.pick(lambda: conv(net, tf.concat([spread, y], -1), 16, 1), lambda: y * spread)()
        heads = [net.biased(conv(net, tf.nn.relu(joined), outputs)) for outputs in (1, 2, 4)]
        return {f"y{at}": each for at, each in enumerate(heads)}

    return write(random, folder, model, (1, 16, 16, 3), natural, free=(0, 1, 2))


def grouped_attention(random, folder):
    natural, steps = pick(random, SIGNALS), pick(random, [4, 16])

    def model(net, x):
        y = levelled(net, x, natural)
        y += tf.sin(tf.range(steps, dtype="float32")[:, None] * np.float32(np.geomspace(1, 0.01, 32)))

        def heads(count):
            own = tf.reshape(dense(net, y, count * 8), [-1, steps, count, 8])
            return tf.transpose(own if count == 4 else tf.repeat(own, 4 // count, 2), [0, 2, 1, 3])

        groups = net.pick(1, 2)
        mixed = tf.nn.softmax(tf.matmul(heads(4), heads(groups), transpose_b=True) / 3) @ heads(groups)
        return tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [tf.shape(x)[0], steps, 32])

    return write(random, folder, model, (1, steps, 32), natural)


DESIGNS = (unfolded_branches, unrolled_steps, global_context, grouped_attention)
