"""The float32 and XLA paths on TensorFlow 2.15, in an environment that has no slowpath."""

import os
import subprocess
from pathlib import Path

import pytest
from support.command import QUICK, json_report

PYTHON = os.environ.get("SLOWPATH_TEST_OLD_PYTHON") or str(
    Path(__file__).parents[2] / ".venv-tf2.15/bin/python"
)
pytestmark = pytest.mark.skipif(
    not os.path.exists(PYTHON),
    reason="no TensorFlow 2.15 environment: `make test` builds one where it finds Python 3.9 to 3.11",
)

BUILD = """
import sys, tensorflow as tf
from tensorflow.keras import Input, Sequential, layers, mixed_precision, utils

def make(policy):
    mixed_precision.set_global_policy(policy)
    hidden = [layers.LSTM(16), layers.Dense(64, "relu"), layers.LayerNormalization()]
    return Sequential([Input((6, 16)), *hidden, layers.Dense(4, dtype="float32")])

utils.set_random_seed(0)
mixed, twin = make("mixed_float16"), make("float32")
twin.set_weights(mixed.get_weights())
mixed.save("mixed")
twin.save("twin")
"""
COMPARE = """
import importlib.util, numpy as np, tensorflow as tf

assert importlib.util.find_spec("slowpath") is None
x = np.random.RandomState(0).randn(3, 6, 16).astype("float32")
expected = tf.keras.models.load_model("twin")(x)
served = tf.saved_model.load("out")
[from_signature] = served.signatures["serving_default"](tf.constant(x)).values()
for y in (tf.keras.models.load_model("out")(x), from_signature):
    np.testing.assert_allclose(y, expected, atol=1e-4)
"""


def test_cast_is_measured_and_loads_on_the_old_stack(tmp_path):
    subprocess.run([PYTHON, "-c", BUILD], cwd=tmp_path, check=True)
    code, report = json_report("cast", "mixed", "-o", "out", "--python", PYTHON, *QUICK, cwd=tmp_path)
    assert (code, report["outputs"]["verdict"]) == (0, "equal")
    assert report["environment"]["runtime_version"].startswith("2.15")
    subprocess.run([PYTHON, "-c", COMPARE], cwd=tmp_path, check=True)


COMPILED = """
import tensorflow as tf

model = tf.keras.Sequential([tf.keras.Input((24, 24, 32)), tf.keras.layers.DepthwiseConv2D(3, name="layer")])
serve = tf.function(model, jit_compile=True).get_concrete_function(tf.TensorSpec((2, 24, 24, 32), name="x"))
tf.saved_model.save(model, "compiled", serve)
"""


def test_ops_under_an_xla_that_traces_nothing_are_timed_alone(tmp_path):
    subprocess.run([PYTHON, "-c", COMPILED], cwd=tmp_path, check=True)
    code, report = json_report(
        "compare", "compiled", "--switch", "xla", "--python", PYTHON, "--runs", 2, cwd=tmp_path
    )
    assert (code, report["switches"][0]["engaged"]) == (0, "yes")
    assert ("DepthwiseConv2dNative", "xla") in [
        (op["type"], op["backend"]) for op in report["sides"][1]["ops"]
    ]
