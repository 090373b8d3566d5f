"""Made-up strings: text, or the tf.Examples, WAV files and images that a graph's own ops decode."""

from __future__ import annotations

import io
import wave

import numpy as np

from slowpath.formats.tensorflow.decoders import Encoding, Example, Image, Wav
from slowpath.formats.tensorflow.protos import message
from slowpath.graph.dataflow import index_bound
from slowpath.graph.view import Kind, Tensor, downstream

WORDS = "the a model runs slowly fast on this machine with good bad results 7 2024".split()  # noqa: SIM905
SAMPLE_RATE, IMAGE_SIZE = 16_000, 224


def encoding_of(source: Tensor) -> Encoding | None:
    """None for text."""
    found: list[Encoding] = [
        op.attributes["decodes"]
        for tensor in downstream([source], lambda op, _: op.kind in (Kind.MOVE, Kind.STACK, Kind.GATHER))
        for op in tensor.consumers
        if op.attributes.get("decodes") and op.inputs[0] is tensor
    ]
    examples = [each for each in found if isinstance(each, Example)]
    if examples:  # several ops may each parse some features
        return Example(
            tuple(feature for each in examples for feature in each.features), examples[0].is_batched
        )
    return next(iter(found), None)


def values_in(encoding: Encoding | None) -> int:
    """How many numbers or words one string holds."""
    if isinstance(encoding, Example):
        return sum(feature.size for feature in encoding.features)
    if isinstance(encoding, Wav):
        return encoding.channels * (encoding.samples or SAMPLE_RATE)
    return 3 * IMAGE_SIZE**2 if encoding else 8


def make_string(encoding: Encoding | None, random: np.random.Generator) -> bytes:
    if isinstance(encoding, Example):
        return _example(encoding, random)
    if isinstance(encoding, Wav):
        return _wav(encoding, random)
    if isinstance(encoding, Image):
        return _png(random)
    return " ".join(random.choice(WORDS, values_in(None))).encode()


def _example(encoding: Example, random: np.random.Generator) -> bytes:
    example = message("Example")()
    for each in encoding.features:
        feature = example.features.feature[each.key]
        if each.dtype == "string":
            inner = encoding_of(each.parsed) if each.parsed else None
            feature.bytes_list.value[:] = [
                make_string(inner, random) if inner else random.choice(WORDS).encode()
                for _ in range(each.size)
            ]
        elif each.dtype == "int64":
            bound = (index_bound(each.parsed) if each.parsed else None) or 2
            feature.int64_list.value[:] = random.integers(0, bound, each.size).tolist()
        else:
            feature.float_list.value[:] = random.uniform(0.05, 1, each.size).tolist()
    return bytes(example.SerializeToString(deterministic=True))


def _wav(encoding: Wav, random: np.random.Generator) -> bytes:
    """A tone of its own over the noise: all noise sounds alike to a model."""
    steps = np.arange(values_in(encoding))
    sound = np.sin(steps * random.uniform(0.05, 1)) + random.uniform(0.01, 1) * random.uniform(
        -1, 1, steps.size
    )
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((encoding.channels, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((sound * 8000).astype(np.int16).tobytes())
    return content.getvalue()


def _png(random: np.random.Generator) -> bytes:
    import PIL.Image  # slow to import, and few models take images as files

    pixels = random.integers(0, random.integers(64, 256), (IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
    content = io.BytesIO()
    PIL.Image.fromarray(pixels).save(content, "PNG")
    return content.getvalue()
