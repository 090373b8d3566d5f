"""TF Serving's warm-up file: a TFRecord of PredictionLog messages, each with one PredictRequest.

Those messages are not part of TensorFlow. Their few fields are all of one kind, so they are framed here.
"""

from __future__ import annotations

from typing import Any, Iterator

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from .protocol import load_arrays

PREDICT_LOG = 6  # of PredictionLog
REQUEST = 1  # of PredictLog
MODEL_SPEC, INPUTS = 1, 2  # of PredictRequest
SIGNATURE_NAME = 3  # of ModelSpec
KEY, VALUE = 1, 2  # of a map's entry
LENGTH_DELIMITED = 2


def write(source: dict[str, Any], signatures: list[str], inputs: str, path: str) -> None:
    feeds = load_arrays(inputs)
    with tf.io.TFRecordWriter(path) as writer:
        for signature in signatures:
            request = _field(MODEL_SPEC, _field(SIGNATURE_NAME, signature.encode()))
            for name, spec in source["signatures"][signature]["inputs"].items():
                values = np.asarray(feeds[name], tf.as_dtype(spec["dtype"]).as_numpy_dtype)
                tensor = tf.make_tensor_proto(values, spec["dtype"]).SerializeToString()
                request += _field(INPUTS, _field(KEY, name.encode()) + _field(VALUE, tensor))
            writer.write(_field(PREDICT_LOG, _field(REQUEST, request)))


def read(path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each request's signature and inputs, from a file that `write` made."""
    for record in tf.compat.v1.io.tf_record_iterator(path):
        request = _fields(_fields(_fields(record)[PREDICT_LOG][0])[REQUEST][0])
        feeds = {
            entry[KEY][0].decode(): tf.make_ndarray(TensorProto.FromString(entry[VALUE][0]))
            for entry in map(_fields, request.get(INPUTS, []))
        }
        yield _fields(request[MODEL_SPEC][0])[SIGNATURE_NAME][0].decode(), feeds


def _field(number: int, content: bytes) -> bytes:
    head, length = [number << 3 | LENGTH_DELIMITED], len(content)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + content


def _fields(message: bytes) -> dict[int, list[bytes]]:
    found: dict[int, list[bytes]] = {}
    at = 0
    while at < len(message):
        number, length, shift = message[at] >> 3, 0, 0
        while True:
            at += 1
            length |= (message[at] & 0x7F) << shift
            shift += 7
            if message[at] < 0x80:
                break
        found.setdefault(number, []).append(message[at + 1 : at + 1 + length])
        at += 1 + length
    return found
