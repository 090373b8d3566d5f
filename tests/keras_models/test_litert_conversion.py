"""What the converter gets wrong by itself, on either TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from support.command import noise
from support.conversion import converted
from support.keras_models import IS_KERAS_3, keras
from support.litert import op_types, run
from support.tensorflow_models import freeze, save, spec, v1

MAGNITUDES = np.logspace(-10, 4, 127)
BOTH_SIGNS = np.float32([*-MAGNITUDES, 0, *MAGNITUDES])


@pytest.fixture
def keras_2():
    return pytest.importorskip("tf_keras") if IS_KERAS_3 else keras


def softplus(x):
    return np.logaddexp(0, x)


def assert_exact(path, x, exact):
    """Each value by itself, against float64. LiteRT's arithmetic clamps what is infinite."""
    with np.errstate(all="ignore"):
        expected = np.float32(exact(np.float64(x)))
    finite = np.isfinite(expected)
    for xnnpack in (True, False):
        np.testing.assert_allclose(run(path, x, xnnpack)[finite], expected[finite], rtol=1e-5, atol=1e-30)


ELEMENTWISE = {
    "softplus": (tf.nn.softplus, softplus),
    "mish": (lambda x: x * tf.tanh(tf.nn.softplus(x)), lambda x: x * np.tanh(softplus(x))),
    "log_sigmoid": (tf.math.log_sigmoid, lambda x: -softplus(-x)),
    "cross_entropy": (
        lambda x: tf.nn.sigmoid_cross_entropy_with_logits(tf.zeros_like(x), x),
        softplus,
    ),
    "log1p": (lambda x: tf.math.log1p(tf.maximum(x, -1)), lambda x: np.log1p(np.maximum(x, -1))),
    "log of one more": (lambda x: tf.math.log(1 + abs(x)), lambda x: np.log1p(abs(x))),
    "xlog1py": (lambda x: tf.math.xlog1py(x, abs(x)), lambda x: x * np.log1p(abs(x))),
    "expm1": (tf.math.expm1, np.expm1),
    "exp less one": (lambda x: tf.exp(x) - 1, np.expm1),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_ops_stay_accurate_at_every_magnitude(tmp_path, worker, name):
    function, exact = ELEMENTWISE[name]
    assert_exact(converted(save(function, spec(None), tmp_path / "m"), worker).path, BOTH_SIGNS, exact)


def test_a_frozen_graph_without_shapes_is_repaired_too(tmp_path, worker):
    path = freeze(lambda: tf.nn.softplus(v1.placeholder("float32", [255], "x"), "y"), tmp_path / "m.pb")
    assert_exact(converted(path, worker).path, BOTH_SIGNS, softplus)


def test_so_is_a_function_that_a_loop_and_callers_of_several_shapes_share(tmp_path, worker):
    shared = tf.function(tf.nn.softplus, input_signature=[tf.TensorSpec(None)])

    def function(x):
        _, y = tf.while_loop(
            lambda at, _: at < 2, lambda at, y: (at + 1, tf.reshape(shared(y), [255])), (0, x)
        )
        return y + tf.reshape(shared(x[None]), [255])

    path = converted(save(function, spec(255), tmp_path / "m"), worker).path
    assert_exact(path, BOTH_SIGNS, lambda x: softplus(softplus(x)) + softplus(x))


def squares(x):
    return tf.reduce_sum(tf.square(x), -1, keepdims=True)


@pytest.mark.parametrize(
    ("function", "is_fused"),
    [
        (lambda x: x / tf.sqrt(squares(x) + 1e-5), False),
        (lambda x: x * tf.math.rsqrt(1e-12 + tf.reduce_sum(x**2, -1, keepdims=True)), False),
        (lambda x: x / tf.sqrt(squares(x)), False),
        (lambda x: tf.math.l2_normalize(x, -1, epsilon=1e-4), False),
        (lambda x: tf.math.l2_normalize(x, -1), True),
    ],
)
def test_a_normalization_keeps_its_epsilon(tmp_path, worker, function, is_fused):
    path = converted(save(function, spec(15, 8), tmp_path / "m"), worker).path
    assert_exact(path, noise(15, 8) * np.logspace(-10, 4, 15, dtype="float32")[:, None], function)
    assert ("L2_NORMALIZATION" in op_types(path)) == is_fused


def test_layers_that_were_saved_in_a_module_keep_their_weights(tmp_path, worker):
    layer, x = keras.layers.Dense(3), noise(2, 8)
    expected = layer(x)
    path = converted(save(layer, spec(2, 8), tmp_path / "m", layer=layer), worker).path
    np.testing.assert_allclose(run(path, x), expected, atol=1e-5)


def one_after_another(path, inputs, resolver):
    interpreter = Interpreter(model_path=str(path), experimental_op_resolver_type=resolver)
    call = interpreter.get_signature_runner()
    return [call(x=x)["y"] for x in inputs]


@pytest.mark.parametrize("kind", ["plain", "stacked", "bidirectional", "stateful"])
def test_an_lstm_keeps_state_only_if_it_did(tmp_path, worker, keras_2, kind):
    kinds = keras_2.layers
    recurrent = {
        "plain": lambda: [kinds.LSTM(4)],
        "stacked": lambda: [kinds.LSTM(4, return_sequences=True), kinds.LSTM(4)],
        "bidirectional": lambda: [kinds.Bidirectional(kinds.LSTM(4))],
        "stateful": lambda: [kinds.LSTM(4, stateful=True)],
    }[kind]()
    model = keras_2.Sequential([keras_2.Input((3, 5), batch_size=1), *recurrent, kinds.Dense(2)])
    result = converted(save(model, spec(1, 3, 5), tmp_path / "m", model=model), worker)
    assert result.has_state == (kind == "stateful")
    assert kind == "stateful" or "UNIDIRECTIONAL_SEQUENCE_LSTM" in op_types(result.path)

    inputs = [noise(1, 3, 5, seed=seed) + 2 for seed in (0, 1, 0, 0)]
    expected = [model(x).numpy() for x in inputs]
    for resolver in (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
        np.testing.assert_allclose(one_after_another(result.path, inputs, resolver), expected, atol=1e-5)


def test_an_lstms_cell_is_not_capped(tmp_path, worker, keras_2):
    """With its gates open the cell counts up to 15 and back down to 1, or to -4 if it is capped at 10."""
    lstm = keras_2.layers.LSTM(1)
    model = keras_2.Sequential([keras_2.Input((29, 1), batch_size=1), lstm])
    lstm.set_weights([np.float32([[0, 0, 20, 0]]), np.zeros((1, 4)), np.float32([20, 20, 0, 20])])
    x = np.float32([1] * 15 + [-1] * 14).reshape(1, 29, 1)
    result = converted(save(model, spec(1, 29, 1), tmp_path / "m", model=model), worker)
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in op_types(result.path)
    np.testing.assert_allclose(run(result.path, x), [[np.tanh(1)]], atol=1e-4)
