"""Converting one signature to a .tflite, as a user would."""

from __future__ import annotations

import re
from itertools import takewhile
from typing import Any

import tensorflow as tf

# As in: error: loc(callsite(fused["Roll:", "layer/Roll@function"] at ...)): 'tf.Roll' op is neither ...
COMPLAINT = re.compile(r"""error: (?:loc\([^"\n]*"\w+:", "([^"@\n]*)[^\n]*\): )?'tf\.(\w+)' op ([^\n]*)""")
MISSING = re.compile(r"(?:TF Select|Custom) ops: (.*)")


def convert(
    source: dict[str, Any], signature: str, target: str, quantize: bool, reload: bool
) -> list[dict[str, str]]:
    """Writes the file, or returns the nodes that the converter refused.

    With `reload`, the variables are restored by tf.saved_model.load, and not by a session.
    """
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
    except Exception as error:
        refused = _refused_nodes(error)
        if not refused:
            raise
        return refused
    with open(target, "wb") as file:
        file.write(converted)
    return []


def _refused_nodes(error: Exception) -> list[dict[str, str]]:
    """From the error's records where it has them, and else from its text. Old converters name only types."""
    text = str(error)
    missing = [name.strip() for names in MISSING.findall(text) for name in names.split(",")]
    found = [
        (each.location.call[0].name.partition("@")[0], each.operator.name[3:], "", _line(each.location.call))
        for each in getattr(error, "errors", ())
        if each.location.call and each.operator.name[3:] in missing
    ]
    found = found or [
        (node, kind, "" if kind in missing else cause, "") for node, kind, cause in COMPLAINT.findall(text)
    ]
    found += [("", kind, "", "") for kind in missing if all(kind != each[1] for each in found)]
    return [dict(zip(("node", "type", "cause", "line"), each)) for each in dict.fromkeys(found)]


def _line(calls: Any) -> str:
    """The user's innermost frame. The node's frames end where its caller's name comes."""
    frames = [calls[0], *takewhile(lambda each: not each.name, calls[1:])]
    sources = [each.source for each in frames if each.source.filename]
    own = [each for each in sources if "-packages" not in each.filename]
    return f"{own[-1].filename}:{own[-1].line}" if own else ""
