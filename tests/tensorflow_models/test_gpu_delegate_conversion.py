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
    assert not (report.tradeoffs or report.findings[0].gives_up)  # the SavedModel could not be resized either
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


def test_a_live_model_is_fixed_for_one_row_by_the_line_that_it_is_offered(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = keras.Input((8, 8, 4))
    model, x = keras.Model(image, layers.Dense(4)(layers.Conv2D(4, 3)(image)[:, 2])), noise(4, 8, 8, 4)
    [line] = (each for each in str(slowpath.check(model, x, **PHONE)).splitlines() if "Fix the model" in each)
    report = eval(line.split(":", 1)[1].strip(), {"slowpath": slowpath, "model": model, "x": x})
    assert (report.delegation.engaged, [*report.environment.shapes.values()]) == ("yes", [[1, 8, 8, 4]])
    assert relative_error(model(x[:1]), run(tmp_path / report.output, x[:1])) < 1e-5
