"""Builds the benchmark models, on the TensorFlow that runs it: python workloads.py FOLDER NAME..."""

import os
import sys

import numpy as np
import tensorflow as tf

keras, layers = tf.keras, tf.keras.layers


def save(function, shape, path, variables, xla=False):
    function = tf.function(function, jit_compile=True) if xla else function
    module = tf.Module()
    module.held = [getattr(each, "_value", each) for each in variables]  # Keras 3 wraps its variables
    serve = tf.function(lambda x: {"y": function(x)}).get_concrete_function(tf.TensorSpec(shape, name="x"))
    tf.saved_model.save(module, path, {"serving_default": serve})


def with_twin(stack):
    """A mixed_float16 model, and beside it the float32 model with the same weights."""

    def build(path):
        precision = keras.mixed_precision
        set_policy = getattr(precision, "set_global_policy", None) or precision.experimental.set_policy
        weights = None
        for policy, suffix in (("mixed_float16", ""), ("float32", "_twin")):
            set_policy(policy)
            inputs, features = stack()
            model = keras.Model(inputs, layers.Dense(10, dtype="float32")(features))
            weights = weights or model.get_weights()
            model.set_weights(weights)
            save(model, inputs.shape, path + suffix, model.weights)

    return build


def mlp():
    x = keras.Input((784,))
    return x, layers.Dense(128, activation="relu")(x)


def cnn():
    x = keras.Input((64, 64, 3))
    y = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(32, 3, padding="same")(x)))
    y = layers.Conv2D(64, 3, 2, activation="relu")(layers.DepthwiseConv2D(3, padding="same")(y))
    return x, layers.Flatten()(layers.MaxPool2D(8)(y))


def recurrent():
    x = keras.Input((32, 64))
    return x, layers.GRU(128)(layers.LSTM(128, return_sequences=True)(x))


def attention():
    x = keras.Input((32, 64))
    y = layers.Dense(128)(x)
    for _ in range(2):
        query, key, value = (layers.Dense(128)(y) for _ in range(3))
        scores = layers.Softmax()(layers.Lambda(lambda s: s * 128**-0.5)(layers.Dot(2)([query, key])))
        y = layers.LayerNormalization()(layers.Add()([y, layers.Dot((2, 1))([scores, value])]))
        y = layers.Dense(128, activation="relu")(y)
    return x, layers.GlobalAveragePooling1D()(y)


def calibrated_mobilenet():
    model = mobilenet()
    for layer in model.layers:  # with its initial statistics, the output would not depend on the input
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(tf.random.normal((16, 96, 96, 3)), training=True)
    return model


def mobilenet_under_xla(path):
    """After tensorflow#59772."""
    model = calibrated_mobilenet()
    save(model, (8, 96, 96, 3), path, model.weights, xla=True)


def lstm_under_xla(path):
    model = keras.Sequential([keras.Input((100, 64)), layers.LSTM(256, return_sequences=True)])
    save(model, (16, 100, 64), path, model.weights, xla=True)


def equal_layers(depth):
    """Identical convolutions, so that 23 of them take 15% longer than 20. As a SavedModel and a .tflite."""

    def build(path):
        stack = [layers.Conv2D(32, 3, padding="same", activation="relu") for _ in range(depth)]
        model = keras.Sequential([keras.Input((32, 32, 32), 2), *stack])
        save(model, model.input_shape, path, model.weights)
        as_tflite(lambda: model)(path)

    return build


def as_tflite(make):
    def build(path):
        with open(path + ".tflite", "wb") as file:
            file.write(tf.lite.TFLiteConverter.from_keras_model(make()).convert())

    return build


def speech_unet():
    """After tensorflow#42941: eleven strided convolutions down and eleven transposed ones up, with skips."""
    x = y = keras.Input((16384, 1, 1), batch_size=1)
    skips = []
    for channels in (8, 16, 16, 32, 32, 64, 64, 128, 128, 256, 512):
        skips.append(layers.Conv2D(channels, (31, 1), (2, 1), "same", use_bias=False)(y))
        y = layers.LeakyReLU()(skips[-1])
    for skip in skips[-2::-1]:
        y = layers.Conv2DTranspose(skip.shape[-1], (31, 1), (2, 1), "same", use_bias=False)(y)
        y = layers.Concatenate()([layers.LeakyReLU()(y), skip])
    return keras.Model(x, layers.Conv2DTranspose(1, (31, 1), (2, 1), "same", activation="tanh")(y))


def vocoder():
    ups = [layers.Conv1DTranspose(c, 25, 4, "same", activation="relu") for c in (128, 64, 32, 16)]
    return keras.Sequential([keras.Input((16, 256), 1), *ups, layers.Conv1DTranspose(1, 25, 4, "same")])


def image_decoder(batch):
    ups = [layers.Conv2DTranspose(c, 4, 2, "same", activation="relu") for c in (128, 64, 32)]
    return keras.Sequential([keras.Input((8, 8, 256), batch), *ups, layers.Conv2DTranspose(3, 4, 2, "same")])


def as_keras(make, policy="float32", **settings):
    """Under a mixed policy, with its float32 twin."""

    def build(path):
        for name, suffix in {"float32": "_twin", policy: ""}.items():
            keras.mixed_precision.set_global_policy(name)
            keras.utils.set_random_seed(0)
            model = make()
            model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), **settings)
            model.save(f"{path}{suffix}.keras")
        keras.mixed_precision.set_global_policy("float32")

    return build


def mobilenet():
    return keras.applications.MobileNetV2((96, 96, 3), weights=None, classes=10, classifier_activation=None)


def cnn_classifier():
    x, features = cnn()
    return keras.Model(x, layers.Dense(10, dtype="float32")(features))


def time_distributed():
    stack = [layers.TimeDistributed(layers.Dense(units, "relu")) for units in (64, 10)]
    return keras.Sequential([keras.Input((100, 32)), *stack])


def grouped(groups, kernel):
    stack = [layers.Conv2D(128, kernel, padding="same", groups=groups, activation="relu") for _ in range(2)]
    return keras.Sequential([keras.Input((28, 28, 128)), *stack])


WORKLOADS = {
    "train_mobilenet_under_xla": as_keras(mobilenet, jit_compile=True),
    "train_mixed_cnn": as_keras(cnn_classifier, "mixed_float16"),
    "train_time_distributed": as_keras(time_distributed),
    "call_one_channel_groups": as_keras(lambda: grouped(128, 7)),
    "call_wide_groups": as_keras(lambda: grouped(32, 3)),
    "mlp": with_twin(mlp),
    "cnn": with_twin(cnn),
    "recurrent": with_twin(recurrent),
    "attention": with_twin(attention),
    "mobilenet_under_xla": mobilenet_under_xla,
    "lstm_under_xla": lstm_under_xla,
    "layers_20": equal_layers(20),
    "layers_23": equal_layers(23),
    "speech_unet": as_tflite(speech_unet),
    "vocoder": as_tflite(vocoder),
    "image_decoder": as_tflite(lambda: image_decoder(1)),
    "image_decoder_free_batch": as_tflite(lambda: image_decoder(None)),
}

if __name__ == "__main__":
    for name in sys.argv[2:]:
        np.random.seed(0)
        getattr(keras.utils, "set_random_seed", tf.random.set_seed)(0)
        WORKLOADS[name](os.path.join(sys.argv[1], name))
