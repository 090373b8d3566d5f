"""What the LiteRT converter refuses by itself, on either TensorFlow."""

import math
import re

import numpy as np
import pytest
import tensorflow as tf
from support.command import noise
from support.conversion import context_for, converted
from support.keras_models import IS_KERAS_3, keras
from support.litert import op_types, run
from support.tensorflow_models import call, freeze, save, spec, v1

from slowpath.formats.recognise import read_model
from slowpath.passes import convertible
from slowpath.passes.fusion.projections import dense_without_flattening
from slowpath.passes.pattern import pattern_pass
from slowpath.results.errors import Refusal

ROOT_2 = math.sqrt(2)


def assert_same(path, worker, *inputs):
    """One file has to serve all the inputs. Returns its op types."""
    result = converted(path, worker).path
    for x in inputs:
        expected, found = call(path, x), run(result, x)
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    return op_types(result)


SLICES = {
    "last": lambda x: x[..., None],
    "inner": lambda x: x[:, None, None, :],
    "around the ellipsis": lambda x: x[None, ..., None, :, None],
    "with an index and a step": lambda x: x[None, -1, ..., None, ::2],
    "backwards": lambda x: x[::-1, None],
    "to a computed end": lambda x: x[..., None, : tf.shape(x)[0]],
    "an ellipsis to a computed end": lambda x: x[..., : tf.shape(x)[0]],
    "of flags": lambda x: tf.where((x > 0)[..., None], 1.0, 2.0),
}


@pytest.mark.parametrize("name", SLICES)
def test_slices_convert_at_dynamic_shapes(tmp_path, worker, name):
    path = save(SLICES[name], spec(None, None, 5), tmp_path / "m")
    assert_same(path, worker, noise(3, 4, 5), noise(1, 2, 5))


def test_so_do_those_of_a_frozen_graph_without_shapes(tmp_path, worker):
    def build():
        tf.identity(tf.abs(v1.placeholder("float32", [None, 3], "x"))[..., None, 1:], "y")

    x = noise(4, 3)
    result = converted(freeze(build, tmp_path / "m.pb"), worker).path
    np.testing.assert_array_equal(run(result, x), abs(x)[..., None, 1:])


GELUS = {
    "TensorFlow's": tf.nn.gelu,
    "erfc": lambda x: x * tf.math.erfc(-x / ROOT_2) / 2,
    "BERT's": lambda x: x * (0.5 * (1.0 + tf.math.erf(x / tf.sqrt(2.0)))),
    "halves": lambda x: (0.5 + 0.5 * tf.math.erf(x * 0.70710678)) * x,
    "the other tail": lambda x: (1 - 0.5 * tf.math.erfc(x / tf.sqrt(tf.cast(2, x.dtype)))) * x,
}
NO_GELUS = {
    "another offset": lambda x: x * (2 + tf.math.erf(x / ROOT_2)),
    "another factor": lambda x: tf.tanh(x) * (1 + tf.math.erf(x / ROOT_2)),
    "a shifted argument": lambda x: x * (1 + tf.math.erf(x / ROOT_2 + 1)),
    "read twice": lambda x: (lambda erf: x * (1 + erf) + erf)(tf.math.erf(x / ROOT_2)),
}


@pytest.mark.parametrize("name", GELUS)
def test_an_exact_gelu_becomes_one_op(tmp_path, worker, name):
    assert assert_same(save(GELUS[name], spec(None, 9), tmp_path / "m"), worker, noise(8, 9) * 3) == ["GELU"]


def test_a_stretched_gelu_keeps_its_factors(tmp_path, worker):
    path = save(lambda x: 3 * x * tf.math.erfc(x * 2), spec(None, 9), tmp_path / "m")
    assert "GELU" in assert_same(path, worker, noise(8, 9))


@pytest.mark.parametrize("name", NO_GELUS)
def test_what_only_resembles_a_gelu_keeps_its_values(tmp_path, worker, name):
    path = save(NO_GELUS[name], spec(None, 9), tmp_path / "m")
    assert "GELU" not in assert_same(path, worker, noise(8, 9) * 3)


ELEMENTWISE = {
    "erf": (tf.math.erf, np.vectorize(math.erf), 1e4),
    "erfc": (tf.math.erfc, np.vectorize(math.erfc), 1e4),
    "atan": (tf.atan, np.arctan, 1e4),
    "sinh": (tf.sinh, np.sinh, 80),
    "cosh": (tf.cosh, np.cosh, 80),
    "tan": (tf.tan, np.tan, 1.5),
    "clip": (
        lambda x: tf.raw_ops.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=2.0),
        lambda x: np.clip(x, -1, 2),
        1e4,
    ),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_ops_that_litert_lacks_are_accurate_at_every_magnitude(tmp_path, worker, name):
    function, exact, largest = ELEMENTWISE[name]
    magnitudes = [*np.geomspace(1e-10, largest, 200), *np.linspace(0, min(largest, 9), 400)]
    x = np.float32([*magnitudes, *np.negative(magnitudes)])
    result = converted(save(function, spec(None), tmp_path / "m"), worker).path
    for xnnpack in (True, False):
        np.testing.assert_allclose(run(result, x, xnnpack), exact(np.float64(x)), rtol=2e-5, atol=1e-30)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("pool", [tf.nn.max_pool3d, tf.nn.avg_pool3d])
def test_3d_pools_convert(tmp_path, worker, pool, padding):
    shape = spec(None, None, 6, None, 2)
    path = save(lambda x: pool(x, (3, 2, 3), (2, 1, 3), padding), shape, tmp_path / "m")
    assert_same(path, worker, noise(2, 6, 6, 7, 2), noise(1, 3, 6, 4, 2))


class Projecting(keras.layers.Layer):
    """A cell whose output is not its state, and has another width."""

    state_size, output_size = 4, 2

    def build(self, shape):
        self.kernel = self.add_weight(name="kernel", shape=(9, 4))
        self.projection = self.add_weight(name="projection", shape=(4, 2))

    def call(self, x, states):
        state = tf.tanh(tf.matmul(tf.concat([x, states[0]], 1), self.kernel))
        return tf.nn.gelu(tf.matmul(state, self.projection)), [state]


RECURRENT = {
    "lstm": lambda kinds: [kinds.LSTM(4)],
    "masked": lambda kinds: [
        kinds.Masking(),
        kinds.Bidirectional(kinds.SimpleRNN(4, return_sequences=True)),
        kinds.GRU(3, return_sequences=True),
    ],
    "own cell": lambda kinds: [kinds.RNN(Projecting(), return_sequences=True)],
    "time distributed": lambda kinds: [kinds.TimeDistributed(kinds.Dense(3))],
}


@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layers_keep_a_dynamic_batch_and_length(tmp_path, worker, name):
    model = keras.Sequential([keras.Input((None, 5)), *RECURRENT[name](keras.layers)])
    padded = noise(3, 6, 5)
    padded[0, 4:] = padded[1, 1:] = 0
    assert_same(save(model, spec(None, None, 5), tmp_path / "m", model=model), worker, padded, noise(1, 2, 5))


@pytest.mark.parametrize(
    "function", [lambda x: tf.map_fn(lambda row: row[:, 1:] * 2, x), lambda x: tf.scan(tf.add, x)]
)
def test_so_do_other_loops(tmp_path, worker, function):
    assert_same(save(function, spec(None, None, 5), tmp_path / "m"), worker, noise(3, 6, 5), noise(1, 2, 5))


def test_causal_attention_converts(tmp_path, worker):
    x = keras.Input((None, 8))
    model = keras.Model(x, keras.layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    path = save(model, spec(None, None, 8), tmp_path / "m", model=model)
    assert_same(path, worker, noise(3, 6, 8), noise(1, 2, 8))


def test_it_is_known_beforehand_whether_a_session_would_lose_the_weights(tmp_path):
    layer, weight = keras.layers.Dense(3), tf.Variable(2.0)
    layer(noise(2, 8))
    in_layer = read_model(save(layer, spec(2, 8), tmp_path / "layer", layer=layer))
    plain = read_model(save(lambda x: x * weight, spec(2, 8), tmp_path / "plain", weight=weight))
    assert in_layer.needs_its_objects("serving_default") == IS_KERAS_3
    assert not plain.needs_its_objects("serving_default")


def test_a_refusal_names_the_node_its_line_and_the_edit(tmp_path, worker):
    def shifted(x):
        with tf.name_scope("window"):
            return tf.roll(x, 1, 1)

    module = tf.Module()
    module.serve = tf.function(shifted, input_signature=[spec(None, 3)], autograph=False)
    options = tf.saved_model.SaveOptions(save_debug_info=True)
    tf.saved_model.save(module, str(tmp_path / "m"), module.serve, options)
    with pytest.raises(Refusal) as refused:
        converted(tmp_path / "m", worker)
    message = refused.value.message
    assert re.search(r"its Roll, at window/Roll\b.*In the source, write tf.roll as a tf.concat", message)
    if IS_KERAS_3:  # TensorFlow 2.15 does not save a function's lines
        assert f"{__file__}:{shifted.__code__.co_firstlineno + 2}" in message


def test_a_loop_that_cannot_be_repaired_is_named(tmp_path, worker):
    path = save(
        lambda x: tf.map_fn(lambda row: tf.random.shuffle(row)[1:], x), spec(None, None), tmp_path / "m"
    )
    with pytest.raises(Refusal, match=r"TensorListReserve, at map/\w+.*In the source, give the loop's"):
        converted(path, worker)


def test_the_repair_for_onnx_removes_erfc_alone(tmp_path, worker):
    path = save(
        lambda x: tf.nn.gelu(x[..., None]) + tf.math.erfc(x)[..., None], spec(None, 9), tmp_path / "m"
    )
    model = read_model(path)
    result = convertible.repaired(model, "serving_default", context_for(path, worker), convertible.FOR_ONNX)
    types = [op.type for op in result.graph().ops]
    assert (types.count("Erfc"), types.count("Erf"), types.count("StridedSlice")) == (0, 1, 2)
    np.testing.assert_allclose(call(result.path, noise(4, 9)), call(path, noise(4, 9)), atol=1e-6)


def test_a_dense_layer_after_joined_heads_loses_its_reshapes(tmp_path, worker):
    weights = noise(8, 3)

    def function(x):
        return tf.tensordot(tf.reshape(x, [tf.shape(x)[0], -1, 8]), weights, 1)

    path = save(function, spec(None, None, 2, 4), tmp_path / "m")
    model = converted(path, worker)
    step = pattern_pass("unflattened", model.graph(), dense_without_flattening)
    result = step.require(model, context_for(path, worker)).model.path
    assert op_types(result).count("RESHAPE") == 1
    for x in (noise(3, 5, 2, 4), noise(1, 2, 2, 4)):
        np.testing.assert_allclose(run(result, x), call(path, x), atol=1e-5)
