"""The parts of editing a model that only TensorFlow can do."""

from __future__ import annotations

import importlib
import importlib.util
import os

import tensorflow as tf

SHARD_BYTES = 64 * 2**20


def widen_checkpoint(source: str, target: str, slices: dict[str, list[str]]) -> None:
    """Copy a checkpoint with its 16-bit tensors as float32, a shard at a time to bound the memory."""
    reader = tf.train.load_checkpoint(source)
    dtypes, shapes = reader.get_variable_to_dtype_map(), reader.get_variable_to_shape_map()
    groups: list[list[str]] = [[]]
    held = 0
    for name in sorted(dtypes):
        if held > SHARD_BYTES:
            groups.append([])
            held = 0
        groups[-1].append(name)
        held += 4 * tf.TensorShape(shapes[name]).num_elements()

    shards = [f"{target}_parts/part-{index}" for index in range(len(groups))]
    with tf.Graph().as_default(), tf.device("/cpu:0"), tf.compat.v1.Session() as session:
        for shard, names in zip(shards, groups):
            # Restoring in the graph keeps strings and 16-bit types out of NumPy.
            parts = [(name, part) for name in names for part in slices.get(name, [""])]
            which = {
                "tensor_names": [name for name, _ in parts],
                "shape_and_slices": [part for _, part in parts],
            }
            stored = tf.raw_ops.RestoreV2(prefix=source, dtypes=[dtypes[name] for name, _ in parts], **which)
            widened = [
                tf.cast(value, tf.float32) if value.dtype in (tf.float16, tf.bfloat16) else value
                for value in stored
            ]
            session.run(tf.raw_ops.SaveV2(prefix=shard, tensors=widened, **which))
        session.run(tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=shards, destination_prefix=target))


def write_fingerprint(folder: str) -> None:
    """Write fingerprint.pb, as TensorFlow 2.12 and later do on saving."""
    from tensorflow.python.saved_model.pywrap_saved_model import fingerprinting

    fingerprint = fingerprinting.CreateFingerprintDef(folder)
    with open(os.path.join(folder, "fingerprint.pb"), "wb") as file:
        file.write(fingerprint)


def op_defs(names: list[str]) -> dict[str, str]:
    """The definitions of ops, serialized and in hexadecimal."""
    from tensorflow.python.framework import op_def_registry

    find = getattr(op_def_registry, "get", None) or op_def_registry.get_registered_ops().get
    return {name: find(name).SerializeToString().hex() for name in names if find(name)}


def load_with_keras(folder: str) -> None:
    """Raises unless Keras 2, which alone reads SavedModels, rebuilds the model."""
    keras = importlib.import_module("tf_keras") if importlib.util.find_spec("tf_keras") else tf.keras
    keras.models.load_model(folder, compile=False)
