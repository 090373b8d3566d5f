"""Errors put into models on purpose, to show that the evaluator and the judge can both fail a result.

Each kind writes a model, or with `flawed` the same model with its error.
"""

from dataclasses import replace

import numpy as np
import tensorflow as tf
from cases import pick, write
from distributions import PCM, QUIET, SENSORS, UNIT, ids
from layers import conv, dense, embedded

from slowpath.formats.recognise import read_model
from slowpath.passes.base import in_memory

IMAGE, CLIP, FEATURES = (1, 16, 16, 3), (1, 256, 1), (1, 16)


def _lite(random, folder, model, shape, natural=UNIT, free=(), **known):
    return write(random, folder, model, shape, natural, "tflite", free, **known)


def _head(random, folder, factor, scale):
    """Boxes in pixels, beside scores that are too small to show in the norm of the whole."""

    def model(net, x):
        y = tf.sigmoid(conv(net, tf.nn.relu(conv(net, x, 8)), 6, 1))
        scales = np.float32([640, 640, 640, 640, scale, scale])
        scales[net.pick(4, 5)] *= factor
        return y * scales

    return _lite(random, folder, model, IMAGE)


def channel_erased(random, folder, flawed):
    return _head(random, folder, 0 if flawed else 1, scale=0.01)


def channel_slightly_off(random, folder, flawed):
    factor = random.uniform(1.02, 1.05)
    return _head(random, folder, factor if flawed else 1, scale=0.3)


def overflow_on_large_inputs(random, folder, flawed):
    def model(net, x):
        y = dense(net, x, 12)
        return tf.math.log(1 + tf.exp(y)) if flawed else tf.nn.relu(y) + tf.math.log(1 + tf.exp(-tf.abs(y)))

    return _lite(random, folder, model, FEATURES)


def epsilon_dropped(random, folder, flawed):
    def model(net, x):
        y, epsilon = dense(net, x, 32), net.pick(1e-5, 1e-6)
        return y * tf.math.rsqrt(tf.reduce_mean(y * y, -1, keepdims=True) + (1e-20 if flawed else epsilon))

    return _lite(random, folder, model, FEATURES, QUIET)


def wrong_after_silence(random, folder, flawed):
    """Loud samples leak into the silent ones before them, as rounding does within a tile."""

    def model(net, x):
        energy = tf.reduce_mean(tf.square(conv(net, x, 8, 5)), -1, keepdims=True)
        leak = 1e-9 * tf.pad(energy[:, 4:], [(0, 0), (0, 4), (0, 0)])
        return tf.math.log((energy + leak if flawed else energy) + 1e-10)

    return _lite(random, folder, model, CLIP, PCM)


def wrong_on_offset_inputs(random, folder, flawed):
    """The variance as E[x^2] - E[x]^2, which cancels when the mean is large."""

    def model(net, x):
        mean = tf.reduce_mean(x, 1, keepdims=True)
        if flawed:
            squares = tf.reduce_mean(x * x, 1, keepdims=True)
            variance = squares * (1 + 2.0**-16) - mean * mean  # as if the sum had 16 bits of mantissa
        else:
            variance = tf.reduce_mean(tf.square(x - mean), 1, keepdims=True)
        return conv(net, (x - mean) * tf.math.rsqrt(tf.abs(variance) + 1e-3), 6, 1)

    return _lite(random, folder, model, (1, 64, 4), SENSORS)


def leaked_state(random, folder, flawed):
    """Each call leaves a trace in the next, too faint to pass the tolerance."""

    def model(net, x):
        y = tf.tanh(dense(net, x, 12))
        last = net.variable(np.zeros((1, 12)))
        return last.assign(y + 2e-5 * last) if flawed else y

    return _lite(random, folder, model, FEATURES)


def drifting_state(random, folder, flawed):
    def model(net, x):
        total, kept = net.variable(np.zeros((1, 12))), 0.9995 - flawed * net.random.uniform(1e-5, 3e-5)
        return total.assign(kept * total + tf.sigmoid(dense(net, x, 12)))

    return _lite(random, folder, model, FEATURES, has_state=True)


def _resizable(random, folder, model):
    _, height, width, channels = IMAGE
    sizes = (height * 3 // 2, width * 5 // 4), (2 * height, 2 * width)
    return replace(
        _lite(random, folder, model, IMAGE), other_shapes=tuple((1, *each, channels) for each in sizes)
    )


def resizing_makes_a_batch(random, folder, flawed):
    _, height, width, channels = IMAGE

    def model(net, x):
        if not flawed:
            return conv(net, x, 8, 1)
        y = conv(net, tf.reshape(x, [-1, height * width, 1, channels]), 8, 1)
        return tf.reshape(y, [-1, height, width, 8])

    return _resizable(random, folder, model)


def resizing_pools_a_corner(random, folder, flawed):
    """A mean over the image, as a pool whose window is the stored size."""

    def model(net, x):
        y = tf.nn.relu(conv(net, x, 8))
        if flawed:
            return y - tf.nn.avg_pool2d(y, IMAGE[1:3], IMAGE[1:3], "VALID")
        return y - tf.reduce_mean(y, [1, 2], keepdims=True)

    return _resizable(random, folder, model)


def wrong_on_rare_rows(random, folder, flawed):
    """One reading in a few of the given rows is a spike, which the result clips."""
    rows = UNIT.draw(random, (120, *FEATURES))
    rows[random.choice(np.arange(10, len(rows)), 2), 0, random.integers(FEATURES[1])] = pick(
        random, [-12, 12]
    )

    def model(net, x):
        return dense(net, tf.clip_by_value(x, -8, 8) if flawed else x, 12)

    return replace(_lite(random, folder, model, FEATURES), given=rows)


def clamped_ids(random, folder, flawed):
    rows = pick(random, [30, 500])

    def model(net, x):
        return tf.tanh(embedded(net, tf.clip_by_value(x, 0, rows - 1) if flawed else x, rows, 8))

    return _lite(random, folder, model, (1, 10), ids(rows), invalid=(rows, -1))


ERRORS = {
    each.__name__.replace("_", " "): each
    for each in (
        channel_erased,
        channel_slightly_off,
        overflow_on_large_inputs,
        epsilon_dropped,
        wrong_after_silence,
        wrong_on_offset_inputs,
        leaked_state,
        drifting_state,
        resizing_makes_a_batch,
        resizing_pools_a_corner,
        wrong_on_rare_rows,
        clamped_ids,
    )
}


def plant(kind, seed, folder):
    """The sound model, a pass that builds it again, and one that builds it with the error."""
    cases = []
    for name, flawed in (("original", False), ("sound", False), ("flawed", True)):
        (folder / name).mkdir()
        cases.append(ERRORS[kind](np.random.default_rng(seed), folder / name, flawed))
    original, sound, flawed = cases
    return original, in_memory("rebuilt", read_model(sound.path)), in_memory(kind, read_model(flawed.path))
