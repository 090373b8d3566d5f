"""The clean-ups that remove needless work, on frozen graphs and SavedModels."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from support.command import noise
from support.graphs import STEPS
from support.tensorflow_models import call, call_frozen, freeze, save, spec, v1

from slowpath.backends.registry import BACKENDS
from slowpath.formats.recognise import read_model
from slowpath.graph.view import Kind
from slowpath.measure.pool import open_pool
from slowpath.passes.base import PassContext
from slowpath.results.options import Options

FORMS = ("saved", "frozen")


@pytest.fixture(scope="module")
def pool():
    with open_pool(Options(threads=1), BACKENDS, "tensorflow") as opened:
        yield opened


def simplified(pool, folder, form, function, shape, *names):
    """How often each operation is left after the steps. Checks the outputs at two batches."""

    def build():
        tf.identity(function(v1.placeholder("float32", (None, *shape), "x")), "y")

    if form == "saved":
        path, runner = save(function, spec(None, *shape), folder / "model"), call
    else:
        path, runner = freeze(build, folder / "model.pb", add_shapes=form == "frozen"), call_frozen
    model = read_model(path)
    for name in names:
        step = STEPS[name](model.graph())
        model = step.run_or_keep(model, PassContext(pool)).model if step.ops else model
    assert list(model.graph().outputs) == list(read_model(path).graph().outputs)
    for x in (noise(1, *shape), noise(3, *shape, seed=1)):
        np.testing.assert_allclose(runner(model.path, x), runner(path, x), rtol=1e-4, atol=1e-4, strict=True)
    ops = (op.operation for op in model.graph().ops if op.kind not in (Kind.CONSTANT, Kind.CONTROL))
    return Counter(each for each in ops if each not in ("identity", "no_op"))


@pytest.mark.parametrize("form", FORMS)
def test_constants_shapes_repeats_and_idle_ops_go(pool, tmp_path, form):
    def function(x):
        first, second = tf.split(tf.sin(tf.cast(tf.range(12), "float32")), 2)
        y = tf.tanh(x * 1.0 + first) + tf.tanh(tf.cast(tf.cast(x, "float64"), "float32") + first) * second
        y = tf.nn.relu(tf.nn.relu6(tf.transpose(tf.transpose(y, [0, 2, 1]), [0, 2, 1])))
        return tf.reshape(y, [tf.shape(y)[0], tf.shape(y)[1] * 6])

    left = simplified(pool, tmp_path, form, function, (4, 6), "needless-ops")
    assert left == {"add": 2, "tanh": 1, "mul": 1, "relu6": 1, "reshape": 1}


@pytest.mark.parametrize("form", [*FORMS, "without shapes"])
@pytest.mark.parametrize("fused", [True, False])
def test_batch_normalization_folds_into_the_weights(pool, tmp_path, form, fused):
    def normalized(y, seed):
        mean, beta, gamma, spread = map(tf.constant, noise(4, y.shape[-1], seed=seed))
        if fused:
            return v1.nn.fused_batch_norm(y, gamma, beta, mean, spread**2 + 0.5, is_training=False)[0]
        return tf.nn.batch_normalization(y, mean, spread**2 + 0.5, beta, gamma, 1e-3)

    def function(x):
        y = tf.nn.relu(normalized(tf.nn.conv2d(x, noise(3, 3, 2, 4), 2, "SAME"), 1))
        return normalized(tf.nn.depthwise_conv2d(y, noise(3, 3, 4, 2), [1] * 4, "SAME"), 2)

    left = simplified(pool, tmp_path, form, function, (6, 6, 2), "needless-ops", "folded-weights")
    assert left == {"conv_2d": 1, "relu": 1, "depthwise_conv_2d": 1, "bias_add": 2}


@pytest.mark.parametrize("layout", ["training", "NCHW"])
def test_normalization_by_the_batch_or_along_another_axis_stays(pool, tmp_path, layout):
    def function(x):
        y, ones = tf.nn.conv2d(x, noise(1, 1, 4, 4), 1, "SAME"), np.ones(4, np.float32)
        if layout == "training":
            return v1.nn.fused_batch_norm(y, noise(4), ones, ones, ones, is_training=True)[0]
        return tf.nn.bias_add(y, noise(4), "NCHW") * noise(4, 1, 1)

    left = simplified(pool, tmp_path, "frozen", function, (4, 4, 4), "folded-weights")
    assert left["mul"] or left["fused_batch_norm_v3"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("transposed", [False, True])
def test_scales_fold_around_a_tensordot_and_siblings_merge(pool, tmp_path, form, transposed):
    def function(x):
        rows = tf.reshape(x, [-1, 6]) * noise(6) + 0.5
        q, k = (tf.matmul(rows, noise(6, 6, seed=at), transpose_b=transposed) for at in (1, 2))
        return tf.tanh(tf.reshape(q, [-1, 4, 2, 3]) * noise(3) + noise(3)) + tf.sin(
            tf.reshape(k, [-1, 4, 2, 3])
        )

    left = simplified(pool, tmp_path, form, function, (4, 6), "folded-weights", "merged-layers")
    assert left["matmul"] == 1 and not left["mul"]


@pytest.mark.parametrize("form", FORMS)
def test_unrolled_steps_are_batched_and_a_tile_is_dropped(pool, tmp_path, form):
    def function(x):
        weights, bias = tf.constant(noise(6, 5)), tf.constant(noise(5))
        y = tf.stack([tf.tanh(tf.nn.bias_add(x[:, at] @ weights, bias)) * 0.5 for at in range(4)], 1)
        return y * tf.tile(tf.reduce_mean(y, 1, keepdims=True), [1, 4, 1])

    left = simplified(pool, tmp_path, form, function, (4, 6), "batched-copies", "dropped-broadcasts")
    assert (left["matmul"], left["tanh"], left["tile"], left["pack"]) == (1, 1, 0, 0)


def test_variables_stay_variables_and_their_copies_are_batched(pool, tmp_path):
    class Unrolled(tf.Module):
        def __init__(self):
            self.weights = tf.Variable(noise(6, 5))

        def __call__(self, x):
            return tf.stack([(each @ self.weights) * 3.0 for each in tf.unstack(x, axis=1)], 1)

    module, path, x = Unrolled(), tmp_path / "model", noise(2, 4, 6)
    tf.saved_model.save(
        module, str(path), tf.function(module.__call__).get_concrete_function(spec(None, 4, 6))
    )
    model = read_model(path)
    assert not STEPS["folded-weights"](model.graph()).ops
    after = STEPS["batched-copies"](model.graph()).run(model, PassContext(pool)).model
    assert sum(op.is_heavy for op in after.graph().ops) == 1
    np.testing.assert_allclose(call(after.path, x), call(path, x), atol=1e-5)


def test_ops_in_an_old_loop_stay_in_their_frame(pool, tmp_path):
    def function(x):
        outer = tf.constant(noise(6, 6) / 3)

        def body(step, y):
            y = tf.tanh((y @ outer) * tf.sqrt(tf.constant(2.0)) * 3.0 + noise(6)) * 1.0
            return step + tf.shape(y)[1], tf.reshape(y, [tf.shape(y)[0], 6])

        v1.disable_control_flow_v2()
        try:
            return v1.while_loop(lambda step, y: step < 18, body, [0, x])[1]
        finally:
            v1.enable_control_flow_v2()

    assert simplified(pool, tmp_path, "frozen", function, (6,), *STEPS)["mul"] < 3
