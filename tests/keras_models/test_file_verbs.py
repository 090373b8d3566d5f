"""The verbs on Keras files, through real workers."""

import importlib
import runpy

import numpy as np
import pytest
from support.command import digest, json_report, noise, relative_error, slowpath_command
from support.keras_models import (
    IS_KERAS_3,
    assert_same,
    data_for,
    grouped,
    keras,
    layers,
    optimizer_state,
    policies,
    policy,
    trained,
)

import slowpath

OTHER = importlib.import_module("tf_keras") if IS_KERAS_3 else keras
BRIEF = ("--runs", 2, "--budget", 5)
CUSTOM = """
import keras

class Gain(keras.layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=(shape[-1],), initializer="ones")

    def call(self, x):
        return x * self.gain
"""


@pytest.mark.parametrize(("library", "suffix"), [(keras, ".keras"), (OTHER, ".h5")])
def test_a_swapped_layer_keeps_weights_names_and_optimizer(tmp_path, library, suffix):
    model, path, out = trained(grouped(library)), tmp_path / f"m{suffix}", tmp_path / f"out{suffix}"
    model.save(path)
    before = digest(path)
    code, report = json_report("fix", path, "-o", out, "--train", "--keep-slower", *BRIEF)
    assert (code, report["outputs"]["verdict"], digest(path)) == (0, "equal", before)
    assert "gradients" in report["outputs"]["reason"]
    result, (x, _) = library.models.load_model(out), data_for(model)
    assert type(result.get_layer("spatial")).__name__ == "DepthwiseConv2D"
    assert [each.name for each in result.layers] == [each.name for each in model.layers]
    assert relative_error(model(x), result(x)) < 1e-5
    assert_same(optimizer_state(model), optimizer_state(result))


def test_training_under_xla_is_blamed_on_gradient_ops(tmp_path):
    stack = [layers.DepthwiseConv2D(3, name="first"), layers.DepthwiseConv2D(5, name="second")]
    model = keras.Sequential(
        [keras.Input((16, 16, 16)), *stack, layers.Flatten(), layers.Dense(4, "softmax")]
    )
    model.compile("sgd", "sparse_categorical_crossentropy", jit_compile=True)
    model.save(tmp_path / "m.keras")
    np.savez(tmp_path / "data.npz", x=noise(4, 16, 16, 16), y=np.arange(4))
    report = slowpath.compare(
        tmp_path / "m.keras", switch="xla", train=True, inputs=tmp_path / "data.npz", runs=2
    )
    assert (report.outputs.verdict, report.switches[0].engaged) == ("equal", "yes")
    assert not any("made up" in each for each in report.caveats)
    for side in report.sides:
        filters = [op.name for op in side.ops if op.type == "DepthwiseConv2dNativeBackpropFilter"]
        assert sorted("/first/" in name for name in filters) == [False, True]


@pytest.fixture
def custom(tmp_path):
    (tmp_path / "mine.py").write_text(CUSTOM)
    gain = runpy.run_path(str(tmp_path / "mine.py"))["Gain"]
    with policy("mixed_float16"):
        model = keras.Sequential([keras.Input((8,)), layers.Dense(8), gain(), layers.Dense(2)])
    model.save(tmp_path / "m.keras")
    return gain


def test_a_missing_custom_layer_is_named_and_still_cast(tmp_path, custom):
    code, report = json_report("check", "m.keras", cwd=tmp_path)
    assert code == 2
    assert "Gain" in report["error"]["message"]
    assert "--custom-objects" in report["error"]["next_step"]
    assert [each["rule"] for each in report["findings"]] == ["half-precision-on-cpu"]

    code, report = json_report("cast", "m.keras", "-o", "out.keras", cwd=tmp_path)
    assert (code, report["outputs"]["verdict"]) == (0, "unproven")
    result = keras.models.load_model(tmp_path / "out.keras", {"Gain": custom})
    assert set(policies(result).values()) == {"float32"}


def test_custom_objects_let_it_be_verified(tmp_path, custom):
    flags = ("--custom-objects", "mine.py", *BRIEF)
    code, report = json_report("cast", "m.keras", "-o", "out.keras", *flags, cwd=tmp_path)
    assert (code, report["outputs"]["verdict"]) == (0, "equal")
    assert "Output y is now float32, not float16." in report["caveats"]


def test_stored_code_runs_only_with_trust(tmp_path):
    code = f"lambda x: (open({str(tmp_path / 'ran')!r}, 'w').close(), x)[1]"  # no closure survives an .h5
    touch = layers.Lambda(eval(code), output_shape=(4,))
    keras.Sequential([keras.Input((4,)), touch, layers.Dense(2)]).save(tmp_path / "m.h5")
    (tmp_path / "ran").unlink(missing_ok=True)
    done = slowpath_command("check", tmp_path / "m.h5")
    assert (done.returncode, (tmp_path / "ran").exists()) == (2, False)
    assert "1 Lambda" in done.stdout
    assert "--trust" in done.stderr
    assert slowpath.check(tmp_path / "m.h5", trust=True, runs=2).time
    assert (tmp_path / "ran").exists()


def test_a_stand_in_loss_is_in_the_headline_of_a_file_with_any_name(tmp_path):
    grouped(groups=1).save(tmp_path / "m.keras")  # with groups, Keras 2 trains slowly, which is a finding
    (tmp_path / "m.keras").rename(tmp_path / "model")
    done = slowpath_command("check", tmp_path / "model", "--train", *BRIEF)
    assert done.returncode == 0
    assert "stand-in loss" in done.stdout.splitlines()[0]


def test_a_keras_file_against_its_conversion(tmp_path):
    keras.Sequential([keras.Input((8,)), layers.Dense(8, "relu"), layers.Dense(2)]).save(tmp_path / "m.keras")
    report = slowpath.compare(tmp_path / "m.keras", switch="litert", runs=2)
    assert (report.exit_code, report.outputs.verdict) == (0, "equal")


def test_a_cast_with_nothing_to_convert_still_says_where_it_ran(tmp_path):
    keras.Sequential([keras.Input((4,)), layers.Dense(3)]).save(tmp_path / "m.keras")
    report = slowpath.cast(tmp_path / "m.keras", output=tmp_path / "out.keras", runs=2)
    assert report.environment.runtime == "TensorFlow"
    assert digest(tmp_path / "out.keras") == digest(tmp_path / "m.keras")
