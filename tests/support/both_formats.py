"""One function as a SavedModel, a frozen graph and a .tflite, to test a pattern on them all."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from slowpath.formats.recognise import read_model
from slowpath.graph.view import Graph, Kind
from slowpath.passes.pattern import pattern_pass
from support.litert import run
from support.passes import apply_pass
from support.tensorflow_models import call, call_frozen, freeze, save, spec, v1


def rewritten(function, x, *patterns):
    """The set of each format's operations after the patterns, as a sorted string. Checks the outputs."""
    step, found = pattern_pass("tested", Graph.empty(), *patterns, everywhere=True), set()
    with tempfile.TemporaryDirectory() as folder:
        for path, runner in _in_each_format(function, x.shape, Path(folder)):
            after = path.with_stem("after")
            after = after if apply_pass(step, path, after) else path
            np.testing.assert_allclose(runner(after, x), runner(path, x), rtol=1e-4, atol=1e-5, strict=True)
            ops = (op for op in read_model(after).graph().ops if op.kind not in (Kind.CONSTANT, Kind.CONTROL))
            found.add(" ".join(sorted({op.operation for op in ops} - {"identity", "placeholder", "no_op"})))
    return found


def _in_each_format(function, shape, folder):
    def build():
        tf.identity(function(v1.placeholder("float32", shape, "x")), "y")

    saved, lite = save(function, spec(*shape), folder / "model"), folder / "model.tflite"
    lite.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(saved)).convert())
    return [(saved, call), (freeze(build, folder / "model.pb", add_shapes=True), call_frozen), (lite, run)]
