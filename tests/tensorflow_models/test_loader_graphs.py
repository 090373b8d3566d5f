"""The load.py that `tune` writes for TensorFlow's formats."""

import numpy as np
import pytest
import tensorflow as tf
from support.command import noise
from support.loaders import from_threads, predict_for
from support.tensorflow_models import freeze, save, spec, v1

KERNEL = noise(8, 4)


def saved_model(folder):
    return save(lambda x: x @ KERNEL, spec(None, 8), folder / "model")


def frozen_graph(folder):
    return freeze(lambda: tf.matmul(v1.placeholder("float32", (None, 8), "x"), KERNEL), folder / "graph.pb")


def keras_file(folder):
    x = tf.keras.Input((8,), name="x")
    model = tf.keras.Model(x, tf.keras.layers.Dense(4, use_bias=False)(x))
    model.set_weights([KERNEL])
    model.save(folder / "net.keras")
    return folder / "net.keras"


@pytest.mark.parametrize("build", [saved_model, frozen_graph, keras_file])
def test_threads_run_side_by_side_on_converted_and_checked_inputs(tmp_path, build):
    predict = predict_for(build(tmp_path), tmp_path / "tuned")
    assert "lock" not in predict.__globals__
    inputs = [noise(1 + seed % 5, 8, seed=seed) for seed in range(40)]
    for x, y in zip(inputs, from_threads(predict, [{"x": x.tolist()} for x in inputs]), strict=True):
        np.testing.assert_allclose(y, x @ KERNEL, atol=1e-4)
    assert [y.shape for y in predict({"x": np.ones(8)}).values()] == [(1, 4)]
    with pytest.raises(ValueError, match=r"'x' takes float32 of shape \(any, 8\), but its shape is \(2, 9\)"):
        predict({"x": np.ones((2, 9))})


def counting_saved_model(folder):
    total = tf.Variable([[0.0]])
    slowly = tf.constant(noise(200, 200))

    def count(x):  # the product widens the gap between reading and writing
        return tf.identity(total.assign(total + x + 0 * tf.reduce_sum((total + slowly) @ slowly)))

    return save(count, spec(1, 1), folder / "model", total=total)


def counting_keras_file(folder):
    x = tf.keras.Input(batch_shape=(1, 1, 1), name="x")
    ones = {"kernel_initializer": "ones", "recurrent_initializer": "ones"}
    tf.keras.Model(x, tf.keras.layers.SimpleRNN(1, None, stateful=True, **ones)(x)).save(folder / "net.keras")
    return folder / "net.keras"


@pytest.mark.parametrize(("build", "one"), [(counting_saved_model, [1]), (counting_keras_file, [[1]])])
def test_no_thread_loses_a_step_of_the_state(tmp_path, build, one):
    predict = predict_for(build(tmp_path), tmp_path / "tuned")
    assert "lock" in predict.__globals__
    assert sorted(y.item() for y in from_threads(predict, [{"x": one}] * 300)) == list(range(1, 301))


def test_strings_and_bfloat16_reach_a_signature(tmp_path):
    module = tf.Module()
    specs = [tf.TensorSpec((None,), "string", "text"), tf.TensorSpec((None,), "bfloat16", "x")]
    module.serve = tf.function(
        lambda text, x: {"y": tf.cast(tf.strings.length(text), "float32") * tf.cast(x, "float32")}, specs
    )
    tf.saved_model.save(module, str(tmp_path / "model"), module.serve)
    predict = predict_for(tmp_path / "model", tmp_path / "tuned")
    assert predict({"text": ["né", b"a\0"], "x": [0.5, 2]})["y"].tolist() == [1.5, 4]
