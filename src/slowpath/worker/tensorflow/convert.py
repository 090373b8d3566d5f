"""Converting one signature to a .tflite, as a user would."""

from __future__ import annotations

import re
from typing import Any

import tensorflow as tf


def convert(source: dict[str, Any], signature: str, target: str, quantize: bool, reload: bool) -> None:
    """With `reload`, the variables are restored by tf.saved_model.load, and not by a session."""
    if reload:
        loaded = tf.saved_model.load(source["path"], source["tags"])
        converter = tf.lite.TFLiteConverter.from_concrete_functions([loaded.signatures[signature]], loaded)
    elif source["tags"] is None:
        layout = source["signatures"][signature]
        inputs = [spec["tensor"].partition(":")[0] for spec in layout["inputs"].values()]
        outputs = [edge[:-2] if edge.endswith(":0") else edge for edge in layout["outputs"].values()]
        converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(source["path"], inputs, outputs)
    else:
        converter = tf.lite.TFLiteConverter.from_saved_model(source["path"], [signature], set(source["tags"]))
    if quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    try:
        converted = converter.convert()
    except Exception as error:  # the cause comes after pages of source locations
        missing = re.search(r"(?:TF Select|Custom) ops: (.*)", str(error))
        if missing:
            raise ValueError(f"LiteRT has no built-in op for its {missing.group(1)}") from error
        raise
    with open(target, "wb") as file:
        file.write(converted)
