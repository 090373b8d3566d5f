import json
import runpy
import subprocess
import sys

import numpy as np
import tensorflow as tf
from support.command import digest, json_report, noise, relative_error
from support.tensorflow_models import call, call_frozen, freeze, save, spec, v1
from support.timer import inject

import slowpath
from slowpath.passes.tensorflow.freeze import with_variable_weights

CUSTOM_LAYER = """
import tensorflow as tf

class Doubled(tf.keras.layers.Layer):
    def call(self, x):
        return 2 * x
"""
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
    model = dense(tmp_path / "dense", then=tf.math.asinh)
    before = digest(model)
    rows, _ = tuned(model, tmp_path / "tuned")
    assert rows["litert"]["status"] == "failed" and "Asinh" in rows["litert"]["reason"]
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


def test_a_keras_loader_keeps_names_nesting_and_custom_layers(tmp_path, monkeypatch):
    (tmp_path / "layers.py").write_text(CUSTOM_LAYER)
    inputs = {name: tf.keras.Input((4,), name=name) for name in ("b", "a")}
    doubled = runpy.run_path(str(tmp_path / "layers.py"))["Doubled"](name="second")(inputs["a"])
    difference = tf.keras.layers.Subtract(name="first")([inputs["a"], inputs["b"]])
    tf.keras.Model(inputs, [doubled, difference]).save(tmp_path / "net.keras")
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    flags = "--custom-objects", tmp_path / "layers.py", "--budget", 0.01
    assert json_report("tune", tmp_path / "net.keras", "-o", tmp_path / "tuned", *flags)[0] == 0

    written = json.loads((tmp_path / "tuned/settings.json").read_text())
    assert written["model"] == "model.keras" and written["variables"] == {"TF_ENABLE_ONEDNN_OPTS": "0"}
    a, b = noise(3, 4), noise(3, 4, seed=1)
    outputs = runpy.run_path(str(tmp_path / "tuned/load.py"))["predict"]({"a": a, "b": b})
    np.testing.assert_allclose(outputs["second"], 2 * a)
    np.testing.assert_allclose(outputs["first"], a - b)


def test_onednn_is_raced_on_a_candidate_whose_worker_was_closed(tmp_path, monkeypatch):
    def ahead_and_closed_if_frozen(before, after, budget):
        if not with_variable_weights(after.model.graph()):
            after.close()
            return 2.0
        return 1.0

    inject(monkeypatch, ahead_and_closed_if_frozen)
    monkeypatch.setattr("slowpath.commands.tune.find_winner", lambda tournament, budget: tournament.original)
    report = slowpath.tune(
        dense(tmp_path / "dense"), tmp_path / "tuned", runtime="tensorflow", threads=1, runs=5
    )
    assert any(row.name.startswith("freeze-weights, oneDNN") and row.speedup for row in report.tuning.ranking)


def test_a_frozen_graph_in_text_gets_a_loader_with_a_session(tmp_path):
    def build():
        tf.tanh(v1.placeholder("float32", (None, 8), "x") @ noise(8, 4), name="y")

    model = freeze(build, tmp_path / "graph.pb")
    (tmp_path / "graph.pbtxt").write_text(str(v1.GraphDef.FromString(model.read_bytes())))
    tuned(tmp_path / "graph.pbtxt", tmp_path / "tuned", "--runtime", "tensorflow", "--budget", 0.01)
    x = noise(3, 8)
    assert relative_error(call_frozen(model, x), through_the_loader(tmp_path / "tuned", "x", x)) < 1e-5
