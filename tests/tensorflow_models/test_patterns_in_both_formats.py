"""A pattern is written once. A set of one item means that every format came out alike."""

import pytest
import tensorflow as tf
from support.both_formats import rewritten
from support.command import noise

from slowpath.passes.fusion import moments, products
from slowpath.passes.fusion.activations import as_one_activation

X, FILTER = noise(2, 6, 6, 4), noise(3, 3, 4, 5, seed=1)


@pytest.mark.parametrize(
    "spelling",
    [
        lambda x: tf.nn.relu(x) + 0.1 * (x - tf.abs(x)),
        lambda x: tf.maximum(x, 0.0) + tf.minimum(x, 0.0) * 0.3,
    ],
)
def test_a_spelled_out_leaky_relu(spelling):
    assert rewritten(spelling, X, as_one_activation) == {"leaky_relu"}


def test_a_function_that_is_no_leaky_relu_stays():
    assert rewritten(lambda x: tf.abs(x) + x * 3, X, as_one_activation) == {"abs add mul"}


def test_a_scale_moves_back_through_a_transpose_into_the_filter():
    def scaled(x):
        return tf.transpose(tf.nn.conv2d(x, FILTER, 1, "SAME"), [0, 2, 1, 3]) * 0.125

    assert rewritten(scaled, X, products.scale_into_weights) == {"conv_2d transpose"}


def test_a_variance_shares_the_centred_values():
    def normalized(x):
        mean = tf.reduce_mean(x, -1, keepdims=True)
        return (x - mean) / tf.reduce_mean(tf.math.squared_difference(x, mean), -1, keepdims=True)

    assert rewritten(normalized, X, moments.square_the_centred) == {"div mean square sub"}


def test_a_dense_layer_moves_into_its_table():
    def embedded(x):
        return tf.gather(noise(2, 8), tf.cast(x[:, 0] > 0, tf.int32)) @ noise(8, 3)

    found = rewritten(embedded, noise(7, 2), products.project_the_table)
    assert found == {"cast gather greater strided_slice"}
