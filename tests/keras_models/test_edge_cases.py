"""Casts that are right on unit noise and three calls, and wrong in use."""

import numpy as np
from support.command import noise
from support.keras_models import keras, layers

import slowpath

BRIEF = {"runs": 2, "budget": 8}


def for_raw_pixels():
    keras.utils.set_random_seed(0)
    wide = layers.Dense(16, kernel_initializer=keras.initializers.RandomNormal(0.3, 0.3, seed=1))
    return keras.Sequential([keras.Input((32, 32, 3)), layers.Flatten(), wide, layers.Dense(4)])


def test_a_cast_that_overflows_on_a_bright_image_is_refused():
    report = slowpath.cast(for_raw_pixels(), "mixed_float16", **BRIEF)
    assert report.model is None and "not finite on inputs from 0 to 255" in report.outputs.reason


def test_with_data_far_from_that_it_is_a_caveat():
    report = slowpath.cast(for_raw_pixels(), "mixed_float16", x=noise(100, 32, 32, 3), **BRIEF)
    assert report.model is not None and report.outputs.lossy and "100 of 100 rows" in report.outputs.reason
    assert any("not finite on inputs from 0 to 255" in each for each in report.caveats)


def test_one_bright_image_late_in_a_file_is_found(tmp_path):
    images = noise(300, 32, 32, 3)
    images[287] = 255
    np.save(tmp_path / "x.npy", images)
    for_raw_pixels().save(tmp_path / "m.keras")
    out, given = tmp_path / "out.keras", tmp_path / "x.npy"
    report = slowpath.cast(tmp_path / "m.keras", "mixed_float16", output=out, inputs=given, **BRIEF)
    assert report.outputs.verdict == "different" and not out.exists()


def running_average(decay):
    keras.utils.set_random_seed(0)
    memory = keras.initializers.Identity(decay)
    rnn = layers.SimpleRNN(16, activation=None, stateful=True, recurrent_initializer=memory)
    return keras.Sequential([keras.Input((1, 8), batch_size=1), rnn, layers.Dense(4)])


def test_state_that_16_bits_cannot_hold_is_found_and_the_callers_is_left_alone():
    model = running_average(0.9999)
    report = slowpath.cast(model, "mixed_float16", **BRIEF)
    assert report.model is None and "its state drifts" in report.outputs.reason
    assert not np.any(model.layers[0].states[0])


def test_a_short_memory_is_cast():
    report = slowpath.cast(running_average(0.5), "mixed_float16", **BRIEF)
    assert report.model is not None and "calls in a row" in report.outputs.reason


def test_a_cast_names_the_data_on_which_its_state_misses_the_tolerance():
    """The inputs cancel, so around 230 little but 16 bits' rounding of them is left."""
    weights = keras.initializers.Constant(np.float32([[1, 2], [-1, -2]]).tolist())
    rnn = layers.SimpleRNN(
        2, activation=None, stateful=True, kernel_initializer=weights, recurrent_initializer="zeros"
    )
    model = keras.Sequential([keras.Input((1, 2), batch_size=1), rnn, layers.Dense(2)])
    report = slowpath.cast(model, "mixed_float16", **BRIEF)
    assert report.model is not None
    assert any("many calls in a row" in each and "offset by about 230" in each for each in report.caveats)
