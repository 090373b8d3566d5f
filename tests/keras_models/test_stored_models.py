"""Edits to .keras and .h5 files, loaded back by the Keras that wrote them."""

import importlib
import importlib.util
import json
import zipfile

import h5py
import numpy as np
import pytest
from support.command import noise, relative_error
from support.keras_models import (
    IS_KERAS_3,
    assert_same,
    data_for,
    keras,
    nested,
    optimizer_state,
    policies,
    policy,
    scales_loss,
    trained,
)
from support.passes import apply_pass

import slowpath
from slowpath.formats.recognise import read_model
from slowpath.passes.precision.float32 import to_float32
from slowpath.passes.precision.keras_policies import to_mixed_policy

LIBRARIES = [keras, *([importlib.import_module("tf_keras")] if IS_KERAS_3 else [])]
both_libraries = pytest.mark.parametrize("library", LIBRARIES, ids=lambda each: each.__name__)
both_formats = pytest.mark.parametrize("suffix", [".keras", ".h5"])


def load(library, path):
    return library.models.load_model(path, {"mse": library.losses.MeanSquaredError(), "mae": "mae"})


def keeps_optimizer_state(library, suffix, is_scaled=False):
    """From an .h5, Keras 3 reads none, and Keras 2 none with loss scaling."""
    return suffix == ".keras" or not (hasattr(library, "ops") or is_scaled)


@both_libraries
@both_formats
def test_to_float32_reaches_every_layer_and_keeps_the_optimizer(tmp_path, library, suffix):
    with policy("mixed_float16", library):
        model = trained(nested(library), optimizer=library.optimizers.Adam(3e-4))
    model.save(tmp_path / f"m{suffix}")
    twin = nested(library)
    twin.set_weights(model.get_weights())

    apply_pass(to_float32(), read_model(tmp_path / f"m{suffix}"), tmp_path / f"out{suffix}")

    result, (x, _) = load(library, tmp_path / f"out{suffix}"), data_for(model)
    assert policies(result) == dict.fromkeys(policies(model), "float32")
    assert relative_error(twin(x), result(x)) < 1e-6
    assert not scales_loss(result)
    assert result.optimizer.get_config()["learning_rate"] == pytest.approx(3e-4)
    if keeps_optimizer_state(library, suffix):
        assert_same(optimizer_state(model), optimizer_state(result))


@both_libraries
@both_formats
@pytest.mark.parametrize("name", ["mixed_float16", "mixed_bfloat16"])
def test_to_mixed_keeps_the_output_layer_and_scales_the_loss(tmp_path, library, suffix, name):
    model = trained(nested(library))
    model.save(tmp_path / f"m{suffix}")

    apply_pass(to_mixed_policy(name), read_model(tmp_path / f"m{suffix}"), tmp_path / f"out{suffix}")

    result, (x, y) = load(library, tmp_path / f"out{suffix}"), data_for(model)
    assert policies(result) == {**dict.fromkeys(policies(model), name), "out": "float32"}
    assert 0 < relative_error(model(x), result(x)) < 3e-2
    assert scales_loss(result) == (name == "mixed_float16")
    if keeps_optimizer_state(library, suffix, scales_loss(result)):
        assert_same(optimizer_state(model), optimizer_state(result))
    if suffix == ".keras" or not hasattr(library, "ops"):  # Keras 3 cannot train on from any .h5
        assert np.isfinite(result.train_on_batch(x, y)).all()


def test_an_output_that_is_a_bare_op_stays_float32(tmp_path):
    x = keras.Input((4,))
    hidden = keras.layers.Dense(4, name="hidden")(x)
    keras.Model(x, keras.layers.Dense(2, name="last")(hidden) * 2.0).save(tmp_path / "m.keras")
    apply_pass(to_mixed_policy("mixed_float16"), read_model(tmp_path / "m.keras"), tmp_path / "out.keras")
    result = keras.models.load_model(tmp_path / "out.keras")
    assert policies(result) == {"hidden": "mixed_float16", "last": "float32"}
    assert result(noise(2, 4)).dtype == "float32"


@both_libraries
@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({"recurrent_dropout": 0.1}, "recurrent_dropout=0.1"),
        ({"activation": "relu"}, "activation='relu'"),
        ({"reset_after": False}, "reset_after=False"),
        ({"dropout": 0.3}, None),
    ],
)
def test_the_argument_that_keeps_an_rnn_off_cudnn_is_named(tmp_path, library, arguments, fault):
    both_ways = library.layers.Bidirectional(library.layers.GRU(4, name="gru", **arguments))
    library.Sequential([library.Input((5, 3)), both_ways]).save(tmp_path / "m.keras")
    assert not slowpath.check(tmp_path / "m.keras", static=True).findings
    findings = slowpath.check(tmp_path / "m.keras", static=True, device="gpu").findings
    assert [(each.rule, fault in each.message) for each in findings] == [("rnn-off-cudnn", True)] * bool(
        fault
    )


def test_a_weights_only_file_says_what_to_do(tmp_path):
    nested().save_weights(tmp_path / "m.weights.h5")
    with pytest.raises(slowpath.SlowpathError, match=r"weights only.*load_weights"):
        slowpath.check(tmp_path / "m.weights.h5")


def test_a_keras_1_file_is_read_and_says_what_to_do_to_run_it(tmp_path):
    config = '{"class_name": "Sequential", "config": [{"class_name": "Lambda", "config": {}}]}'
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.attrs.update(keras_version="1.2.2", model_config=config)
    assert slowpath.check(tmp_path / "m.h5", static=True).op_counts == {"Lambda": 1}
    with pytest.raises(slowpath.SlowpathError, match=r"Keras 1\.2\.2.*save it again"):
        slowpath.check(tmp_path / "m.h5")


@both_formats
def test_a_file_that_is_cut_off_is_refused(tmp_path, suffix):
    path = tmp_path / f"m{suffix}"
    nested().save(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(slowpath.SlowpathError, match="not a whole Keras model"):
        slowpath.check(path, static=True)


@pytest.mark.parametrize("config", [[], {}, {"class_name": "Functional", "config": {"layers": [{}]}}])
def test_a_configuration_that_is_no_model_is_refused(tmp_path, config):
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        archive.writestr("metadata.json", '{"keras_version": "3.0.0"}')
        archive.writestr("config.json", json.dumps(config))
    with pytest.raises(slowpath.SlowpathError, match="not a whole Keras model"):
        slowpath.check(tmp_path / "m.keras", static=True)


def test_the_output_is_not_named_as_another_format(tmp_path):
    nested().save(tmp_path / "m.keras")
    with pytest.raises(slowpath.SlowpathError, match=r"End its name in \.keras"):
        slowpath.cast(tmp_path / "m.keras", output=tmp_path / "out.h5")
