"""Needless work in TensorFlow graphs, and the ops that XLA lacks."""

import numpy as np
import pytest
import tensorflow as tf
from support.command import noise
from support.findings import needless
from support.passes import apply_pass
from support.tensorflow_models import save, spec
from tensorflow.python.framework import kernels

from slowpath.formats.recognise import read_model
from slowpath.passes.fusion.activations import as_one_activation
from slowpath.passes.tensorflow.compile_signature import NO_KERNEL, compile_signature
from slowpath.results.errors import Refusal
from slowpath.rules.ops import inefficient_op

TABLE, WEIGHTS, STEPS = noise(9, 4), noise(4, 4), 5


def detector(threshold):
    def detect(x):
        scores = tf.image.combined_non_max_suppression(x[:, :, None], tf.sigmoid(x), 3, 3, 0.5, threshold)[1]
        return scores * tf.cast(scores > 0.3, "float32")

    return detect


def test_a_low_threshold_is_quoted_and_xla_is_not_tried(tmp_path):
    slow, fast = (save(detector(each), spec(1, 9, 4), tmp_path / str(each)) for each in (1e-8, 0.3))
    [finding] = needless(slow, CombinedNonMaxSuppression=0.5).findings
    assert "score_threshold=1e-08" in finding.message and "against 0.3" in finding.message
    assert not needless(fast, CombinedNonMaxSuppression=0.5).findings
    graph = read_model(slow).graph()
    assert not inefficient_op.propose(graph)
    with pytest.raises(Refusal, match="no kernel for CombinedNonMaxSuppression"):
        apply_pass(compile_signature(graph), slow, tmp_path / "compiled")


def test_no_op_in_the_table_has_an_xla_kernel():
    tf.function(lambda x: x + 1, jit_compile=True)(1.0)  # which registers XLA's kernels
    registered = kernels.get_all_registered_kernels().kernel
    compiled = {each.op for each in registered if each.device_type == "XLA_CPU_JIT"}
    assert "MatMul" in compiled
    assert not [*filter(NO_KERNEL.fullmatch, compiled)]


def test_one_activation_and_an_identity_are_not_a_spelling(tmp_path):
    path = save(lambda x: tf.identity(tf.nn.relu(x)), spec(1, 4), tmp_path / "model")
    assert not [*as_one_activation(read_model(path).graph())]


def attend(h, keys):
    return tf.nn.softmax(tf.matmul(h, keys, transpose_b=True)) @ keys


def token(h):
    return tf.argmax(h, -1, tf.int32)


def loop(step, *start):
    free = [tf.TensorShape([None, *each.shape[1:]]) for each in start]
    return tf.while_loop(
        lambda i, *_: i < STEPS,
        lambda i, *state: (i + 1, *step(i, *state)),
        (0, *start),
        (tf.TensorShape([]), *free),
    )[1]


def growing(x):
    def step(i, ids):
        h = (tf.gather(TABLE, ids) + x) @ WEIGHTS
        return [tf.concat([ids, token(attend(h, h)[-1:])], 0)]

    return loop(step, tf.zeros(1, "int32"))


def padded(x):
    def step(i, ids):
        h = (tf.gather(TABLE, ids) + x) @ WEIGHTS
        return [tf.tensor_scatter_nd_update(ids, [[i + 1]], [token(attend(h, h)[i])])]

    return loop(step, tf.zeros(STEPS + 1, "int32"))


def cached(x):
    def step(i, ids, keys):
        h = (tf.gather(TABLE, ids[i : i + 1]) + x) @ WEIGHTS
        keys = tf.concat([keys, h], 0)
        return tf.concat([ids, token(attend(h, keys) @ WEIGHTS)], 0), keys

    return loop(step, tf.zeros(1, "int32"), tf.zeros((0, 4)))


def sliding(x):
    def step(i, window):
        return [tf.concat([window[1:], (window @ WEIGHTS)[-1:]], 0)]

    return loop(step, x + np.ones((3, 4), "float32"))


def recurrent(x):
    return tf.scan(lambda h, row: tf.tanh(tf.concat([h, row], 1) @ noise(8, 4)), x + TABLE[:, None])


@pytest.mark.parametrize("decode", [growing, padded, cached, sliding, recurrent])
def test_a_loop_that_reprocesses_its_prefix(tmp_path, decode):
    path = save(decode, spec(1, 4), tmp_path / "model")
    found = needless(path, MatMul=0.7).findings
    assert ["KV cache" in each.message for each in found] == [True] * (decode in (growing, padded))


def test_such_a_loop_in_a_tflite(tmp_path):
    for decode in (growing, cached):
        concrete = tf.function(decode, autograph=False).get_concrete_function(spec(1, 4))
        path = tmp_path / f"{decode.__name__}.tflite"
        path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert())
        assert len(needless(path).findings) == (decode is growing)
