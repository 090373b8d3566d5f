"""A model for each seed. The seeds go round the families, and within a family round its designs."""

from dataclasses import replace

import keras
import moving
import needless
import numpy as np
import recurrent
import requantized
import spellings
import tensorflow as tf
import tf_keras
from cases import pick, write, write_keras
from distributions import AMOUNTS, IMAGES, SIGNALS, ids
from layers import (
    activated,
    attended,
    conv,
    dense,
    depthwise,
    embedded,
    layer_norm,
    levelled,
    spelled_out,
    transposed_conv,
)

GIVEN_SHARE = 0.2
KERAS_ACTIVATIONS = ("relu", "softplus", "mish", "gelu", "tanh", "swish")


def filter_bank(random, folder):
    natural = pick(random, SIGNALS)

    def model(net, x):
        y = conv(net, levelled(net, x, natural), 32, 9)
        y = conv(net, net.pick(y, activated(net, y)), 32, net.pick(15, 25))
        energy = tf.reduce_mean(y * y, -1, keepdims=True)
        return net.pick(y, tf.math.log(energy + net.pick(1e-6, 1e-10)), tf.math.log1p(energy))

    return write(random, folder, model, (1, 512, 1), natural, "tflite", free=(0, 1), declares=False)


def fully_convolutional(random, folder):
    natural, (size, width) = pick(random, IMAGES), pick(random, [(24, 48), (48, 16), (4, 128)])

    def model(net, x):
        y = activated(net, conv(net, levelled(net, x, natural), width))
        y = activated(net, conv(net, y, width))
        return net.biased(conv(net, y, net.pick(1, 2, 3), net.pick(3, 5)))

    return write(random, folder, model, (1, size, size, 3), natural, free=(0, 1, 2), declares=False)


def volumetric(random, folder):
    natural = pick(random, IMAGES)

    def model(net, x):
        y = conv(
            net,
            levelled(net, x, natural),
            8,
            net.pick(2, 3),
            net.pick(1, 2),
            padding=net.pick("SAME", "VALID"),
        )
        y = activated(net, y)
        return transposed_conv(net, y, 3, net.pick(2, 3), 2) if net.pick(False, True) else conv(net, y, 4)

    return write(random, folder, model, (1, 8, 8, 12, 2), natural, free=(0, 1, 2))


def upsampler(random, folder):
    shape, kinds = pick(random, [((1, 12, 16, 4), IMAGES), ((1, 12, 16, 4), IMAGES), ((1, 64, 4), SIGNALS)])
    natural = pick(random, kinds)

    def model(net, x):
        y = activated(net, conv(net, levelled(net, x, natural), 16))
        y = transposed_conv(net, y, net.pick(1, 3, 8), net.pick(2, 3, 4, 5), net.pick(2, 2, 3))
        return net.pick(y, activated(net, y))

    return write(random, folder, model, shape, natural, free=tuple(range(len(shape) - 1)))


def dilated(random, folder):
    shape, kinds = pick(random, [((1, 16, 20, 4), IMAGES), ((1, 96, 4), SIGNALS)])
    natural = pick(random, kinds)

    def model(net, x):
        y = levelled(net, x, natural)
        for rate in (2, net.pick(3, 4)):
            kernel = net.weights(*[3] * (len(shape) - 2), y.shape[-1], 8)

            def plain(y, _, padding, kernel=kernel):
                return tf.nn.convolution(y, kernel, padding=padding)

            y = activated(
                net, tf.nn.with_space_to_batch(y, [rate] * (len(shape) - 2), "SAME", plain, kernel.shape)
            )
        return y

    return write(random, folder, model, shape, natural, free=tuple(range(len(shape) - 1)))


def depthwise_branches(random, folder):
    natural, channels = pick(random, IMAGES), pick(random, [4, 8])

    def model(net, x):
        taps, stride, finish = net.pick(3, 5), net.pick(1, 2), net.pick(tf.nn.relu, tf.tanh, tf.identity)
        branches = [
            finish(conv(net, each, 1, taps, stride) + net.stored(net.random.normal(0, 0.2, 1)))
            for each in tf.split(levelled(net, x, natural), channels, -1)
        ]
        return activated(net, conv(net, tf.concat(branches, -1), 6, 1))

    return write(random, folder, model, (1, 16, 16, channels), natural, free=(0, 1, 2))


def channels_first(random, folder):
    natural = pick(random, IMAGES)

    def model(net, x):
        y = levelled(net, x, natural)
        for _ in range(3):
            padded = tf.pad(y, [(0, 0), (0, 0), (1, 1), (1, 1)])
            z = conv(net, tf.transpose(padded, [0, 2, 3, 1]), 4, padding="VALID")
            z = tf.transpose(z, [0, 3, 1, 2]) * net.stored(net.random.uniform(0.5, 2, (4, 1, 1)))
            y = net.pick(tf.maximum, tf.add)(y, net.pick(tf.nn.relu, tf.nn.softplus, tf.sigmoid)(z))
        return net.pick(y, y - tf.reduce_mean(y, 1, keepdims=True), {"y": y, "mask": y[:, :2] > y[:, 2:]})

    return write(random, folder, model, (1, 4, 16, 24), natural, free=(0, 2, 3), channel_axis=1)


def keras_classifier(random, folder):
    def layers(kinds):
        return [
            kinds.Conv2D(8, 3, activation=pick(random, KERAS_ACTIVATIONS)),
            kinds.Conv2D(8, 3, groups=pick(random, [1, 8])),
            pick(random, [kinds.BatchNormalization, kinds.LayerNormalization])(),
            pick(random, [kinds.Flatten, kinds.GlobalAveragePooling2D])(),
            kinds.Dense(5, pick(random, ["softmax", "softplus", None])),
        ]

    return write_keras(random, folder, keras, layers, (1, 12, 12, 3), pick(random, IMAGES))


def keras_recurrent(random, folder):
    # Keras 2 takes seconds to export a recurrent layer, so it is the rarer one.
    library, rows = pick(random, [keras, keras, tf_keras]), pick(random, [0, 0, 50])

    def layers(kinds):
        cell = pick(random, [kinds.LSTM, kinds.LSTM, kinds.GRU])
        return [
            *([kinds.Embedding(rows, 8)] if rows else []),
            cell(16, return_sequences=pick(random, [False, True])),
            kinds.Dense(4, pick(random, [None, *KERAS_ACTIVATIONS])),
        ]

    if rows:
        return write_keras(random, folder, library, layers, (1, 20), ids(rows), invalid=(rows, -1))
    return write_keras(random, folder, library, layers, (1, 20, 6), pick(random, AMOUNTS))


def _gated(net, steps, width, is_unrolled):
    gate, update = net.weights(width, width), net.weights(width, width)

    def step(at, h):
        opened = tf.sigmoid(steps[:, at] + h @ gate)
        return at + 1, opened * h + (1 - opened) * tf.tanh(steps[:, at] + h @ update)

    at, h = 0, tf.zeros_like(steps[:, 0])
    if not is_unrolled:
        return tf.while_loop(lambda at, h: at < steps.shape[1], step, (at, h))[1]
    while at < steps.shape[1]:
        at, h = step(at, h)
    return h


def loop_over_ids(random, folder):
    rows = pick(random, [30, 200])

    def model(net, x):
        steps = dense(net, embedded(net, x, rows, 24), 16)
        return activated(net, dense(net, _gated(net, steps, 16, is_unrolled=False), 8))

    form = pick(random, ["saved", "tflite"])
    return write(random, folder, model, (1, 12), ids(rows), form, invalid=(rows, 50 * rows, -1))


def loop_over_signal(random, folder):
    natural = pick(random, SIGNALS)

    def model(net, x):
        steps = activated(net, dense(net, levelled(net, x, natural), 16))
        return activated(net, dense(net, _gated(net, steps, 16, net.pick(False, True)), 8))

    return write(random, folder, model, (1, 6, 8), natural)


def _encoded(net, y):
    y = layer_norm(net, y + attended(net, y, net.pick(2, 4)))
    return y + dense(net, activated(net, dense(net, y, 2 * y.shape[-1])), y.shape[-1])


def text_encoder(random, folder):
    rows = pick(random, [40, 300])

    def model(net, x):
        y = _encoded(net, dense(net, embedded(net, x, rows, 16), 32))
        return {"tokens": y, "classes": tf.nn.softmax(dense(net, y[:, 0], 5))}

    return write(random, folder, model, (1, 12), ids(rows), invalid=(rows, -1))


def signal_encoder(random, folder):
    natural, is_checked = pick(random, AMOUNTS), random.random() < 0.2

    def model(net, x):
        x = tf.debugging.check_numerics(x, "input") if is_checked else x
        return _encoded(net, activated(net, dense(net, levelled(net, x, natural), 32)))

    return write(
        random, folder, model, (1, 16, 8), natural, "saved" if is_checked else None, invalid=(np.nan,)
    )


def _detector(natural, axis):
    def model(net, x):
        y = spelled_out(net, conv(net, levelled(net, x, natural), 32, strides=2))
        y = activated(net, conv(net, y, 48, net.pick(1, 3)))
        pixels, classes = net.pick(1.0, 320.0, 640.0), net.pick(1, 3, 12)
        sizes = net.pick(tf.sigmoid, tf.nn.softplus)(conv(net, y, 2, 1))
        scores = tf.sigmoid(conv(net, y, classes, 1) - net.pick(0.0, 2.0, 4.6))
        found = tf.concat([tf.sigmoid(conv(net, y, 2, 1)) * pixels, sizes * pixels, scores], -1)
        found = tf.reshape(found, [-1, y.shape[1] * y.shape[2], 4 + classes])
        return found if axis == -1 else tf.transpose(found, [0, 2, 1])

    return model


def detector(random, folder):
    natural, axis = pick(random, IMAGES), pick(random, [-1, 1])
    return write(random, folder, _detector(natural, axis), (1, 32, 32, 3), natural, channel_axis=axis)


def detector_to_quantize(random, folder):
    return _with_tolerance(random, detector(random, folder))


def _separable(natural):
    def model(net, x):
        y = tf.nn.relu(net.biased(conv(net, levelled(net, x, natural), 32, strides=net.pick(1, 2))))
        y = tf.nn.relu6(net.biased(depthwise(net, y, net.pick(3, 7), net.pick(1, 2))))
        y = net.biased(conv(net, y, 48, 1))
        return net.pick(y, tf.sigmoid(y), dense(net, tf.reduce_mean(tf.nn.relu(y), [1, 2]), 24))

    return model


def float_to_quantize(random, folder):
    natural = pick(random, IMAGES)
    return _with_tolerance(random, write(random, folder, _separable(natural), (1, 16, 16, 3), natural))


def dense_to_quantize(random, folder):
    natural = pick(random, AMOUNTS)

    def model(net, x):
        y = activated(net, dense(net, levelled(net, x, natural), 64))
        return net.biased(dense(net, activated(net, dense(net, y, 64)), 16))

    return _with_tolerance(random, write(random, folder, model, (1, 32), natural))


def already_quantized(random, folder):
    natural, shape = pick(random, IMAGES), (1, 16, 16, pick(random, [1, 3]))
    mode, rows = pick(random, ["weights", "int8", "16x8"]), [natural.draw(random, shape) for _ in range(24)]

    def quantize(converter):
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if mode != "weights":
            converter.representative_dataset = lambda: ([row] for row in rows)
        if mode == "16x8":
            wide = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
            converter.target_spec.supported_ops = [wide]

    return write(random, folder, _separable(natural), shape, natural, "tflite", quantize=quantize)


def running_average(random, folder):
    natural = pick(random, SIGNALS)

    def model(net, x):
        y = spelled_out(net, dense(net, levelled(net, x, natural), 16))
        state, kept = net.variable(np.zeros((1, 16))), net.pick(0.9, 0.99, 0.999)
        mixed = state @ net.stored(kept * np.eye(16)) if net.pick(False, True) else kept * state
        return activated(net, dense(net, state.assign(mixed + (1 - kept) * y) + net.pick(0.0, 1.0) * y, 6))

    return write(random, folder, model, (1, 8), natural, free=(), has_state=True)


def streaming_conv(random, folder):
    natural = pick(random, SIGNALS)

    def model(net, x):
        past = net.variable(np.zeros((1, 4, 4)))
        window = tf.concat([past, levelled(net, x, natural)], 1)
        with tf.control_dependencies([past.assign(window[:, -4:])]):
            y = conv(net, window, 8, 5, padding="VALID")
        y = net.pick(lambda: activated(net, y), lambda: tf.maximum(y, 0.2 * y))()
        return transposed_conv(net, y, 2, 4, 2)

    return write(random, folder, model, (1, 8, 4), natural, free=(), has_state=True)


def keras_stateful(random, folder):
    def layers(kinds):
        slow = keras.initializers.Identity(pick(random, [0.9, 0.999]))
        averaging = kinds.SimpleRNN(8, None, stateful=True, recurrent_initializer=slow)
        return [pick(random, [averaging, kinds.GRU(8, stateful=True)]), kinds.Dense(4)]

    return write_keras(random, folder, keras, layers, (1, 1, 6), pick(random, SIGNALS), has_state=True)


def with_inputs(random, case):
    rows = [case.natural.draw(random, case.shape) for _ in range(random.integers(12, 40))]
    return replace(case, given=np.stack(rows))


def _with_tolerance(random, case):
    return replace(with_inputs(random, case), tolerance=pick(random, [0.02, 0.05]))


FAMILIES = {
    "convolutional": (
        fully_convolutional,
        upsampler,
        channels_first,
        filter_bank,
        volumetric,
        dilated,
        depthwise_branches,
        keras_classifier,
    ),
    "recurrent": (loop_over_ids, keras_recurrent, loop_over_signal, *recurrent.DESIGNS),
    "attention": (text_encoder, signal_encoder),
    "detector": (detector_to_quantize, detector),
    "quantized": (already_quantized, float_to_quantize, dense_to_quantize, *requantized.DESIGNS),
    "stateful": (running_average, streaming_conv, running_average, streaming_conv, keras_stateful),
    "outside XNNPACK": (*moving.DESIGNS, *spellings.DESIGNS),
    "needless work": needless.DESIGNS,
}
# Some families have more designs and passes, so they have more turns.
TURNS = (*FAMILIES, "convolutional", "convolutional", "outside XNNPACK")


def design_of(seed):
    """Its family, and the function that builds it."""
    rounds, turn = divmod(seed, len(TURNS))
    family = TURNS[turn]
    earlier = rounds * TURNS.count(family) + TURNS[:turn].count(family)
    return family, FAMILIES[family][earlier % len(FAMILIES[family])]


def build(seed, folder):
    random = np.random.default_rng(seed)
    case = design_of(seed)[1](random, folder)
    return with_inputs(random, case) if case.given is None and random.random() < GIVEN_SHARE else case
