"""For a phone's GPU, a TensorFlow or Keras model is converted first."""

import pytest
import tensorflow as tf
from support.command import noise, relative_error
from support.keras_models import keras, layers
from support.litert import run
from support.tensorflow_models import save, spec

import slowpath

PHONE = {"target": "mobile-gpu", "budget": 600}


def last_row(x):
    return tf.nn.conv2d(x, noise(3, 3, 4, 4), 1, "SAME")[:, -1] * 2


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phone") / "model"
    save(last_row, spec(1, 8, 8, 4), folder)
    return folder


def test_fix_writes_a_tflite_that_runs_whole(saved, tmp_path):
    report, x = slowpath.fix(saved, output=tmp_path / "m.tflite", **PHONE), noise(1, 8, 8, 4)
    assert [each.rule for each in report.findings] == ["gpu-delegate-fallback"]
    assert [each.name for each in report.rewrites if each.kept] == ["litert", "lower-for-gpu"]
    assert (report.delegation.engaged, report.outputs.verdict) == ("yes", "equal")
    assert relative_error(last_row(x), run(tmp_path / "m.tflite", x)) < 1e-5


def test_check_takes_a_keras_file(tmp_path):
    keras.Sequential([keras.Input((8, 8, 4)), layers.Conv2D(4, 3)]).save(tmp_path / "m.keras")
    report = slowpath.check(tmp_path / "m.keras", **PHONE)
    assert (report.delegation.engaged, report.exit_code) == ("yes", 0)
    assert "own conversion" in " ".join(report.caveats)


def test_what_cannot_be_done_is_said_before_converting(saved, tmp_path):
    with pytest.raises(slowpath.SlowpathError, match=r"result is a \.tflite"):
        slowpath.fix(saved, output=tmp_path / "out", **PHONE)
    with pytest.raises(slowpath.SlowpathError, match="converts nothing"):
        slowpath.check(saved, static=True, **PHONE)
