"""The nodes that the LiteRT converter refused, as a message with the edit to the model's source."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from slowpath.results.errors import Reason, Refusal
from slowpath.results.wording import count, listed, printable

MOST_EDITS, LONGEST_CAUSE = 3, 120
# By a pattern for the op's type. The first that matches counts.
EDITS = {
    "StridedSlice": "write None in an index as tf.expand_dims, and slice at most five axes at a time",
    "TensorArray.*": "write the loop in TensorFlow 2, or unroll it",
    "TensorList.*": "give the loop's results a fixed shape, as with keras.Input(shape, "
    "batch_size=1), or replace the loop with ops on the whole tensor",
    ".*PyFunc.*": "replace tf.py_function or tf.numpy_function with TensorFlow ops",
    "Decode.*|Encode.*|Parse.*|ReadFile|AudioSpectrogram|Mfcc": "decode before the call, and export the part "
    "that takes numbers",
    ".*String.*|.*Regex.*|Unicode.*|Substr|.*Table.*": "tokenize or look up before the call, and export the "
    "part that takes numbers",
    "Ragged.*|.*Sparse.*": "use padded dense tensors and a mask",
    "Roll": "write tf.roll as a tf.concat of two slices",
    "Cumprod": "for positive values, write tf.exp(tf.cumsum(tf.math.log(x)))",
    "Einsum": "write it with tf.matmul, tf.transpose and tf.reshape",
    "ResizeBicubic|ResizeArea|ScaleAndTranslate": "resize before the call, or with method='bilinear' and no "
    "antialias",
    ".*NonMaxSuppression.*|CropAndResize": "export the model up to its boxes and scores, and do this step "
    "after the call",
    "I?R?FFT.*|Angle": "do the transform outside the model, and pass real numbers",
    "Variable(V2)?": "freeze the graph, or save it with resource variables",
    ".*Random.*|TruncatedNormal": "call the model with training=False, or pass the noise as an input",
}
ANY_OTHER = "write that step with other ops in float32, or do it outside the model"


@dataclass(frozen=True)
class Blocker:
    """`cause` is the converter's, unless it just lacks the op. `line` needs a model saved with debug info."""

    type: str
    node: str = ""
    cause: str = ""
    line: str = ""


def refusal_for(blockers: Sequence[Blocker]) -> Refusal:
    by_edit: dict[str, list[Blocker]] = defaultdict(list)
    for each in blockers:
        edits = (edit for types, edit in EDITS.items() if re.fullmatch(types, each.type))
        by_edit[next(edits, ANY_OTHER)].append(each)
    groups = list(by_edit.items())
    sentences = [f"{_described(group)}. In the source, {edit}." for edit, group in groups[:MOST_EDITS]]
    if rest := dict.fromkeys(each.type for _, group in groups[MOST_EDITS:] for each in group):
        sentences.append(f"Its {listed(rest)} cannot be converted either.")
    return Refusal(Reason.USER_CODE, printable(" ".join(sentences)))


def _described(group: Sequence[Blocker]) -> str:
    types, first = listed(dict.fromkeys(each.type for each in group)), group[0]
    others = len({each.node for each in group}) - 1
    place = first.node + (f" ({first.line})" if first.line else "")
    place = first.node and f", at {place}" + (f" and {count(others, 'other node')}" if others else "")
    if first.cause:
        return (
            f"The LiteRT converter refuses its {types}{place}: it {first.cause[:LONGEST_CAUSE].rstrip('. ')}"
        )
    return f"LiteRT has no built-in op for its {types}{place}"
