"""TensorFlow models in the real ONNX Runtime and OpenVINO."""

import numpy as np
import pytest
import tensorflow as tf
from support.command import noise, relative_error
from support.litert import run
from support.patterns import convolution
from support.runtimes import QUICK, at_home, needs, predicted, rows, with_speeds
from support.steps import offer_steps
from support.tensorflow_models import freeze, save, spec

import slowpath

pytestmark = needs("onnxruntime", "openvino", "tf2onnx")
TABLE, WEIGHTS = noise(50, 8, seed=1), noise(8, 8, seed=2)


@pytest.fixture(autouse=True)
def no_small_rewrites(monkeypatch):
    offer_steps(monkeypatch, [])


def test_every_route_keeps_the_names_and_the_dynamic_sizes(tmp_path, monkeypatch):
    def serve(ids, scale):
        hidden = tf.gather(module.table, ids) @ WEIGHTS
        pooled = tf.reduce_mean(tf.nn.gelu(hidden + 1, approximate=True), 1) * scale
        return {"pooled": pooled, "Identity": tf.nn.gelu(hidden)}

    module, model, folder = tf.Module(), tmp_path / "model", tmp_path / "tuned"
    module.table = tf.Variable(TABLE)
    specs = [tf.TensorSpec((None, None), tf.int32, "ids"), tf.TensorSpec((None, 1), tf.float32, "scale")]
    tf.saved_model.save(module, str(model), {"embed": tf.function(serve, specs, jit_compile=True)})
    with_speeds(monkeypatch, onnxruntime=9.0, openvino=5.0)
    shapes = {"ids": (4, 6), "scale": (4, 1)}
    report = slowpath.tune(model, folder, runtime="any", shape=shapes, **QUICK | {"budget": 300})

    routes = [each for each in report.tuning.ranking if each.runtime in ("onnxruntime", "openvino")]
    assert len(routes) >= 6 and {each.outputs and each.outputs.verdict for each in routes} == {"equal"}
    assert report.tuning.ranking[0].runtime == "onnxruntime"
    assert "checks" not in {each.kind for each in report.tradeoffs}
    sizes = ((4, 6), (1, 6), (3, 11))
    calls = [{"ids": np.arange(b * n, dtype=np.int32).reshape(b, n), "scale": noise(b, 1)} for b, n in sizes]
    home = at_home(monkeypatch, tmp_path / "home")
    for call, outputs in zip(calls, predicted(folder, *calls), strict=True):
        assert set(outputs) == {"pooled", "Identity"}
        assert all(relative_error(y, outputs[name]) < 1e-5 for name, y in serve(**call).items())
    assert not list(home.iterdir())
    monkeypatch.undo()
    assert slowpath.compare(model, folder, runs=1).outputs.verdict == "equal"


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_frozen_graph_by_name_is_written_even_if_slower(tmp_path, monkeypatch, runtime):
    def build():
        x = tf.compat.v1.placeholder(tf.float32, (None, 8), "x")
        tf.tanh(x @ WEIGHTS, name="y")

    with_speeds(monkeypatch, **{runtime: 0.5})
    model, x = freeze(build, tmp_path / "model.pb"), noise(3, 8)
    report = slowpath.tune(model, tmp_path / "tuned", runtime=runtime, **QUICK | {"budget": 300})

    assert report.tuning.ranking[0].runtime == runtime and report.speedup.effect == "slower"
    assert rows(report)[runtime].outputs.verdict == "equal"
    [outputs] = predicted(tmp_path / "tuned", {"x": x})
    assert relative_error(np.tanh(x @ WEIGHTS), outputs["y"]) < 1e-5


def test_a_tflite_gets_to_onnx_runtime_and_its_workers_leave_no_identifier(tmp_path, monkeypatch):
    with_speeds(monkeypatch, onnxruntime=2.0)
    home = at_home(monkeypatch, tmp_path / "home")
    model, x = convolution(tmp_path, (1, 8, 8, 4), (4, 3, 3, 4)), noise(1, 8, 8, 4)
    slowpath.tune(model, tmp_path / "tuned", runtime="onnxruntime", **QUICK)

    [[y]] = (each.values() for each in predicted(tmp_path / "tuned", {"x": x}))
    assert relative_error(run(model, x), y) < 1e-5
    written = {each.parent.name for each in home.rglob("*") if each.is_file()}
    assert written <= {".keras", "matplotlib"}  # as after any import of TensorFlow


def test_a_model_with_state_is_not_converted(tmp_path):
    total = tf.Variable(tf.zeros(4))
    model = save(lambda x: total.assign_add(x) * 2, spec(4), tmp_path / "model", total=total)
    with pytest.raises(slowpath.SlowpathError, match="keeps state"):
        slowpath.tune(model, tmp_path / "tuned", runtime="openvino", budget=0.001, runs=1)
