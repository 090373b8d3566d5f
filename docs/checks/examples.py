"""Builds, in the folder given, a small stand-in for each file that the manual's commands name."""

import shutil
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from support.command import noise
from support.keras_models import data_for, grouped, keras, layers, policy
from support.litert import rewrite_all
from support.logs import benchmark_log, fit_log, nsys_table
from support.single_ops import Ops
from support.tensorflow_models import save, spec

from slowpath.commands.demo import write_demo_model

LAYERS = """\
import keras


class Double(keras.layers.Layer):
    def call(self, x):
        return 2 * x
"""
TRAIN = """\
import keras
import numpy as np

model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(4)])
model.compile("sgd", "mse")
model.fit(np.ones((640, 16)), np.ones((640, 4)), epochs=30, verbose=0)
"""


def litert_files(folder):
    speech = write_demo_model(folder / "speech.tflite")
    (folder / "models").mkdir()
    for name in (
        "style_transfer_f16.tflite",
        "released.tflite",
        "models/speech.tflite",
        "models/music.tflite",
    ):
        shutil.copy(speech, folder / name)
    rewrite_all(speech, folder / "candidate.tflite")
    np.save(folder / "frames.npy", noise(4, 1, 256, 1, 128))
    net = Ops()
    column = net.add("EXPAND_DIMS", [net.add("TANH", [net.input((1, 8, 4))], (1, 8, 4)), [2]], (1, 8, 1, 4))
    net.save(folder / "detector.tflite", net.add("SOFTMAX", [column], column.shape, beta=1.0))


def logs(folder):
    rows = [("TRANSPOSE_CONV", f"[upsample_{number}]:{2 * number}", 40.0) for number in range(5)]
    (folder / "phone.log").write_text(benchmark_log(rows))
    (folder / "kernels.txt").write_text(nsys_table())
    (folder / "before.log").write_text(fit_log(), encoding="utf-8")
    (folder / "after.log").write_text(fit_log((900, 400, 410, 400)), encoding="utf-8")


def saved_models(folder):
    dense, taps = noise(128, 128) / 11, noise(3, 3, 32, 1)

    def mixed(x):
        return tf.cast(tf.nn.relu(tf.cast(x, "float16") @ dense.astype("float16")), "float32")

    @tf.function(jit_compile=True, autograph=False)
    def depthwise(x):
        return tf.nn.relu(tf.nn.depthwise_conv2d(x, taps, [1] * 4, "SAME"))

    save(mixed, spec(None, 128), folder / "mixed")
    save(lambda x: tf.einsum("bsd,df->bsf", x, dense), spec(None, 64, 128), folder / "encoder")
    save(depthwise, spec(None, 24, 24, 32), folder / "classifier")
    save(lambda x: tf.nn.conv2d(x, noise(3, 3, 1, 8), 1, "SAME"), spec(None, 64, 64, 1), folder / "convnet")
    np.save(folder / "batch.npy", noise(8, 64, 128))


def keras_files(folder):
    model = grouped()
    model.compile("sgd", "mse")
    model.save(folder / "model.keras")
    np.savez(folder / "data.npz", **dict(zip("xy", data_for(model), strict=True)))
    with policy("mixed_float16"):
        keras.Sequential([keras.Input((16,)), layers.Dense(32), layers.Dense(4)]).save(folder / "mixed.h5")
    defined = {"__name__": "layers"}
    exec(LAYERS, defined)
    keras.Sequential([keras.Input((16,)), layers.Dense(4), defined["Double"]()]).save(folder / "custom.keras")
    (folder / "layers.py").write_text(LAYERS)
    (folder / "train.py").write_text(TRAIN)


if __name__ == "__main__":
    for build in (litert_files, logs, saved_models, keras_files):
        build(Path(sys.argv[1]))
