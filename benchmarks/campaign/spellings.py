"""Models with the activations, masks and gathers that PyTorch and ONNX exporters write."""

import numpy as np
import tensorflow as tf
from cases import pick, write
from distributions import IMAGES, SIGNALS
from layers import conv, dense, levelled


def _spelled(net, x):
    slopes = net.stored(net.random.uniform(-0.2, 0.4, x.shape[-1]))
    return net.pick(
        lambda: tf.where(x > 0, x, x * slopes),
        lambda: tf.where(x >= 0, x, 0.5 * (tf.exp(x) - 1)),
        lambda: tf.cast(x >= 0, "float32") * x + tf.cast(x < 0, "float32") * slopes * x,
        lambda: tf.where(x > 2, 2.0, tf.where(x < -1, -1.0, x)),
        lambda: tf.where(tf.abs(x) > 0.1, x - 0.1 * tf.sign(x), 0.0),
        lambda: tf.where(x > 20, x, tf.math.log(tf.exp(x) + 1)),
        lambda: x * tf.clip_by_value(x / 6 + 0.5, 0, 1),
    )()


def selected_activations(random, folder):
    natural = pick(random, IMAGES)

    def model(net, x):
        y = _spelled(net, conv(net, levelled(net, x, natural), 16, 1))
        return conv(net, _spelled(net, conv(net, y, 16, 1)), 4, 1)

    return write(random, folder, model, (1, 32, 32, 3), natural, "tflite", free=(0, 1, 2))


def lacking_arithmetic(random, folder):
    natural = pick(random, IMAGES)

    def model(net, x):
        y = conv(net, levelled(net, x, natural), 16, 1)
        y = net.pick(
            lambda: (y * y + 1) ** net.pick(1.5, -0.75, 5.0),
            lambda: tf.add_n([y, tf.tanh(y), tf.abs(y)]),
            lambda: tf.nn.local_response_normalization(y, 2, 2.0, 1e-2, 0.75),
            lambda: tf.nn.max_pool2d(y, net.pick(1, 2), 3, "VALID"),
        )()
        return net.pick(tf.nn.log_softmax, lambda y: tf.nn.l2_normalize(y, -1))(conv(net, y, 12, 1))

    return write(random, folder, model, (1, 32, 32, 3), natural, "tflite", free=(0, 1, 2))


def masked_attention(random, folder):
    natural, steps = pick(random, SIGNALS), 64

    def model(net, x):
        y = dense(net, levelled(net, x, natural), 8)
        scores = tf.matmul(y, dense(net, y, 8), transpose_b=True)
        return tf.nn.softmax(tf.where(np.tri(steps, dtype=bool), scores, net.pick(-1e9, -np.inf))) @ y

    return write(random, folder, model, (1, steps, 4), natural, "tflite")


def sampled_by_channel(random, folder):
    natural, size, channels = pick(random, IMAGES), 16, pick(random, [4, 16])

    def model(net, x):
        y = conv(net, levelled(net, x, natural), channels, 1)
        planes = tf.transpose(tf.reshape(y, (size * size, channels)))
        places = tf.reshape(tf.sigmoid(conv(net, y, 1, 1)) * (size - 2), (1, size * size, 1))
        low = tf.floor(places)

        def corner(at):
            return tf.gather_nd(planes, tf.tile(tf.cast(at, "int32"), (channels, 1, 1)), batch_dims=1)

        return corner(low) * (low + 1 - places)[..., 0] + corner(low + 1) * (places - low)[..., 0]

    return write(random, folder, model, (1, size, size, 3), natural, "tflite", free=(), channel_axis=0)


DESIGNS = (selected_activations, lacking_arithmetic, masked_attention, sampled_by_channel)
