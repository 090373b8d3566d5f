"""Models for predictions, and ways into their reports."""

import json

import numpy as np
import tensorflow as tf

from support.command import noise
from support.tensorflow_models import save, spec


def attention(path, hidden=32, heads=2):
    """One attention block, as six Einsums."""
    size = hidden // heads
    query, key, value = (
        tf.Variable(noise(hidden, heads, size, seed=seed) / hidden**0.5) for seed in range(3)
    )
    out = tf.Variable(noise(heads, size, hidden) / hidden**0.5)

    def block(x):
        q, k, v = (tf.einsum("abc,cde->abde", x, w) for w in (query, key, value))
        weights = tf.nn.softmax(tf.einsum("aecd,abcd->acbe", k, q) / size**0.5)
        return x + tf.einsum("abcd,cde->abe", tf.einsum("acbe,aecd->abcd", weights, v), out)

    return save(block, spec(None, None, hidden), path, held=[query, key, value, out])


def convolution(path, shape, filter_shape):
    kernel = noise(*filter_shape) / np.float32(np.prod(filter_shape[:3]) ** 0.5)
    return save(lambda x: tf.nn.conv2d(x, kernel, 1, "VALID"), spec(*shape), path)


def host_file(path, **machine):
    path.write_text(json.dumps({"schema": 1, "command": "env", "machine": {"processor": "Xeon", **machine}}))
    return path


def switch(report, name):
    [found] = [each for each in report.switches if each.name == name]
    return found


def rules(findings):
    return [finding.rule for finding in findings]
