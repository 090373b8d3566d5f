import json
import subprocess
import sys

import numpy as np
import tensorflow as tf
from support.command import digest, json_report, noise, relative_error
from support.tensorflow_models import call, call_frozen, freeze, save, spec, v1

USE_THE_LOADER = """
import runpy, sys, numpy as np
[y] = runpy.run_path(sys.argv[1] + "/load.py")["predict"]({sys.argv[2]: np.load(sys.argv[3])}).values()
np.save(sys.argv[3], y)
"""


def through_the_loader(folder, name, x):
    np.save(data := folder.parent / "data.npy", x)
    subprocess.run([sys.executable, "-c", USE_THE_LOADER, folder, name, data], check=True)
    return np.load(data)


def dense(path, then=tf.nn.relu):
    kernel = tf.Variable(noise(64, 48))
    return save(lambda x: then(x @ kernel), spec(None, 64), path, kernel=kernel)


def tuned(model, folder, *flags):
    code, report = json_report("tune", model, "-o", folder, "--threads", 1, "--runs", 20, *flags)
    assert code == 0, report["error"]
    return {row["name"]: row for row in report["tuning"]["ranking"]}, report


def test_a_converted_winner_still_takes_any_batch(tmp_path):
    model = dense(tmp_path / "dense")
    rows, report = tuned(model, tmp_path / "tuned", "--runtime", "litert")
    assert report["outputs"]["verdict"] == "equal" and rows["original"]["status"] != "winner"
    assert json.loads((tmp_path / "tuned/settings.json").read_text())["model"] == "model.tflite"
    x = noise(7, 64)
    assert relative_error(call(model, x), through_the_loader(tmp_path / "tuned", "x", x)) < 1e-5


def test_a_failed_conversion_is_a_row_and_tensorflows_switches_are_raced(tmp_path):
    model = dense(tmp_path / "dense", then=tf.math.erfc)
    before = digest(model)
    rows, _ = tuned(model, tmp_path / "tuned")
    assert rows["litert"]["status"] == "failed" and "Erfc" in rows["litert"]["reason"]
    for word in ("xla", "freeze", "oneDNN"):
        assert any(word in name for name in rows), word
    x = noise(5, 64)
    assert relative_error(call(model, x), through_the_loader(tmp_path / "tuned", "x", x)) < 1e-5
    assert digest(model) == before


def test_for_tf_serving_a_keras_file_becomes_a_saved_model(tmp_path):
    model = tf.keras.Sequential([tf.keras.Input((16,)), tf.keras.layers.Dense(8, "tanh")])
    model.save(tmp_path / "net.keras")
    rows, _ = tuned(tmp_path / "net.keras", tmp_path / "tuned", "--runtime", "tensorflow", "--budget", 1)
    assert {row["runtime"] for row in rows.values()} == {"tensorflow"}
    x = noise(3, 16)
    assert relative_error(model(x), call(tmp_path / "tuned/model", x)) < 1e-5


def test_a_model_with_only_a_callable_gets_a_signature_for_its_loader(tmp_path):
    module = tf.Module()
    module.__call__ = tf.function(lambda x: tf.tanh(x) * 2, input_signature=[spec(None, 4)])
    tf.saved_model.save(module, str(tmp_path / "hub"), signatures={})
    tuned(tmp_path / "hub", tmp_path / "tuned", "--runtime", "tensorflow", "--budget", 0.01)
    x = noise(3, 4)
    assert relative_error(np.tanh(x) * 2, through_the_loader(tmp_path / "tuned", "x", x)) < 1e-5


def test_a_frozen_graph_gets_a_loader_with_a_session(tmp_path):
    def build():
        tf.tanh(v1.placeholder("float32", (None, 8), "x") @ noise(8, 4), name="y")

    model = freeze(build, tmp_path / "graph.pb")
    tuned(model, tmp_path / "tuned", "--runtime", "tensorflow", "--budget", 0.01)
    x = noise(3, 8)
    assert relative_error(call_frozen(model, x), through_the_loader(tmp_path / "tuned", "x", x)) < 1e-5
