"""One slow model for each kind of slowdown, with its fast twin: python kind_workloads.py FOLDER

Each gets a folder with `slow`, `fast`, `x.npy` and `case.json`. A case with no `rule` is healthy.
"""

import json
import os
import sys
import tempfile

import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from workloads import keras, layers, save

INT16 = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8


def noise(*shape):
    return np.random.randn(*shape).astype("float32")


def weights(*shape):
    return noise(*shape) * np.float32(2 / np.prod(shape[:-1])) ** 0.5


def saved(function, shape, xla=False):
    return lambda path: save(function, shape, path, getattr(function, "weights", []), xla)


def lite(function, shape, quantize=None):
    def write(path):
        with tempfile.TemporaryDirectory() as folder:
            if isinstance(function, keras.Model):
                converter = tf.lite.TFLiteConverter.from_keras_model(function)
            else:
                saved(function, shape)(folder)
                converter = tf.lite.TFLiteConverter.from_saved_model(folder)
            converter.optimizations = [tf.lite.Optimize.DEFAULT] if quantize else []
            if quantize in ("int8", "16x8"):
                converter.representative_dataset = lambda: ([noise(*shape)] for _ in range(8))
            if quantize == "16x8":
                converter.target_spec.supported_ops = [INT16]
            with open(path + ".tflite", "wb") as file:
                file.write(converter.convert())

    return write


def stack(shape, *members, batch=1):
    return keras.Sequential([keras.Input(shape[1:], batch), *members])


def bottlenecks(shape, batch=1):
    x = keras.Input(shape[1:], batch)
    y = layers.Conv2D(24, 3, 2, "same", activation="relu")(x)
    for size in (3, 5, 3):
        wide = layers.DepthwiseConv2D(size, padding="same")(layers.Conv2D(144, 1, activation="relu")(y))
        y = y + layers.Conv2D(24, 1)(layers.ReLU()(wide))
    return keras.Model(x, layers.Dense(10)(layers.Flatten()(layers.MaxPool2D(4)(y))))


def quantized(make, shape, mode, rule="slow-quantized-op"):
    model = make(shape)
    return {"rule": rule, "allow": bool(rule)}, shape, lite(model, shape, mode), lite(model, shape)


def plain_convolutions(shape):
    return stack(shape, *(layers.Conv2D(width, 3, activation="relu") for width in (24, 48, 48)))


def one_channel(shape):
    return stack(shape, layers.Conv2D(48, (16, 6), padding="same", activation="relu"))


def split_depthwise(form, shape=(1, 40, 40, 64)):
    taps, mix = weights(3, 3, 1, shape[-1]), weights(1, 1, shape[-1], 32)

    def slow(x):
        pairs = zip(tf.split(x, shape[-1], 3), np.split(taps, shape[-1], 3), strict=True)
        return tf.nn.conv2d(tf.concat([tf.nn.conv2d(*pair, 1, "SAME") for pair in pairs], 3), mix, 1, "SAME")

    def fast(x):
        return tf.nn.conv2d(tf.nn.depthwise_conv2d(x, taps.swapaxes(2, 3), [1] * 4, "SAME"), mix, 1, "SAME")

    return {"rule": "split-depthwise-conv"}, shape, form(slow, shape), form(fast, shape)


def conv3d(shape=(1, 10, 24, 24, 24)):
    kernel = weights(3, 3, 3, 24, 32)

    def by_frames(x):
        return sum(tf.nn.conv2d(x[0, at : at + 8], kernel[at], 1, "VALID") for at in range(3))[None]

    slow = lite(lambda x: tf.nn.conv3d(x, kernel, [1] * 5, "VALID"), shape)
    return {"rule": "conv3d-outside-xnnpack"}, shape, slow, lite(by_frames, shape)


def dilated(shape=(1, 1000, 24)):
    rates = (2, 4, 8, 16, 32, 64)
    convolutions = [layers.Conv1D(24, 3, 1, "same", dilation_rate=rate, use_bias=False) for rate in rates]
    model = stack(shape, *convolutions, batch=None)
    kernels = model.get_weights()

    def direct(x):
        y = x[:, None]
        for rate, kernel in zip(rates, kernels, strict=True):
            y = tf.nn.conv2d(y, kernel[None], 1, "SAME", dilations=(1, rate))
        return y[:, 0]

    return {"rule": "dilation-as-space-to-batch"}, shape, lite(model, shape), lite(direct, shape)


def channels_first(shape=(1, 24, 64, 64)):
    kernels = [(weights(1, 1, 24, 72), weights(1, 1, 72, 24)) for _ in range(4)]

    def network(x, convolve):
        for up, down in kernels:
            x = x + convolve(tf.nn.relu(convolve(x, up)), down)
        return x

    def as_it_is(x, kernel):
        return tf.nn.conv2d(x, kernel, 1, "SAME")

    def around(function):
        return lambda x, *rest: tf.transpose(function(tf.transpose(x, (0, 2, 3, 1)), *rest), (0, 3, 1, 2))

    slow, fast = (lambda x: network(x, around(as_it_is))), (lambda x: around(network)(x, as_it_is))
    return {"rule": "layout-transposes"}, shape, saved(slow, shape), saved(fast, shape)


def variables_under_onednn(shape=(1, 40, 40, 3)):
    model, free = bottlenecks(shape, None), (None, *shape[1:])
    frozen = convert_variables_to_constants_v2(tf.function(model).get_concrete_function(tf.TensorSpec(free)))
    case = {"rule": "onednn-reference-kernel", "variables": {"TF_ENABLE_ONEDNN_OPTS": "1"}}
    return case, shape, saved(model, free), saved(lambda x: frozen(x)[0], free)


def lstm(library, shape, units):
    return library.Sequential(
        [library.Input(shape[1:], 1), library.layers.LSTM(units, return_sequences=True)]
    )


def lstm_as_a_loop(shape=(1, 1500, 24)):
    loop, fused = lstm(keras, shape, 48), lstm(tf_keras, shape, 48)
    fused.set_weights(loop.get_weights())
    return {"rule": "unfused-rnn"}, shape, lite(loop, shape), lite(fused, shape)


def small_loop_steps(shape=(1, 120, 24)):
    model = lstm(keras, shape, 48)
    return {"rule": "inefficient-op"}, shape, saved(model, shape), saved(model, shape, xla=True)


def unchanged(case, form, shape=(1, 80, 80, 3)):
    return case, shape, form(bottlenecks(shape), shape), None


CASES = {
    "int16_activations": lambda: quantized(plain_convolutions, (1, 56, 56, 3), "16x8"),
    "int8_one_channel": lambda: quantized(one_channel, (1, 80, 48, 1), "int8"),
    "int8_weights_depthwise": lambda: quantized(bottlenecks, (1, 80, 80, 3), "weights"),
    "variables_under_onednn": variables_under_onednn,
    "split_depthwise_litert": lambda: split_depthwise(lite),
    "split_depthwise_tensorflow": lambda: split_depthwise(saved),
    "conv3d": conv3d,
    "channels_first": channels_first,
    "dilated": dilated,
    "small_loop_steps": small_loop_steps,
    "lstm_as_a_loop": lstm_as_a_loop,
    "many_threads": lambda: unchanged({"rule": "too-many-threads", "threads": 8 * os.cpu_count()}, lite),
    "healthy_int8": lambda: quantized(bottlenecks, (1, 80, 80, 3), "int8", rule=None),
    "healthy_tensorflow": lambda: unchanged({}, saved),
}

if __name__ == "__main__":
    for name, build in CASES.items():
        folder = os.path.join(sys.argv[1], name)
        if os.path.exists(os.path.join(folder, "case.json")):
            continue
        keras.utils.set_random_seed(0)
        os.makedirs(folder, exist_ok=True)
        case, shape, slow, fast = build()
        slow(os.path.join(folder, "slow"))
        if fast:
            fast(os.path.join(folder, "fast"))
        np.save(os.path.join(folder, "x.npy"), noise(*shape))
        with open(os.path.join(folder, "case.json"), "w") as file:
            json.dump(case, file)
