"""Formulas as .tflite graphs, and a check that a pattern keeps what the untouched file computes."""

import numpy as np

from slowpath.formats.litert import flatbuffer
from slowpath.formats.litert.releases import needed_release
from slowpath.formats.recognise import read_model
from slowpath.graph.mutable import Value
from slowpath.passes.lowering.arithmetic import PATTERNS
from slowpath.passes.pattern import pattern_pass
from support.passes import apply_pass
from support.single_ops import Ops, outputs_of

FLAGS = ("GREATER", "LESS", "LOGICAL", "EQUAL", "NOT_EQUAL")


class Formula(Ops):
    """`formula("ADD", x, 1.0)` is an elementwise op. Floats are stored as `storage`."""

    storage = "float32"

    def __call__(self, name, *operands, dtype=None, **options):
        inputs = [each if isinstance(each, Value) else self.number(each) for each in operands]
        dtype = dtype or ("bool" if name.startswith(FLAGS) else inputs[-1].dtype)
        output = self.value(np.broadcast_shapes(*(each.shape for each in inputs)), dtype)
        return self.add(name, inputs, output, **options)

    def number(self, values):
        values = np.asarray(values)
        if values.dtype.kind != "f":
            return self.stored(values.astype("bool" if values.dtype == bool else "int32"))
        stored = self.stored(values.astype(self.storage))
        return stored if self.storage == "float32" else self.add("DEQUANTIZE", [stored], values.shape)

    def layer(self, shape):
        """An input behind a convolution that passes it on, so that its channels are set."""
        weights = np.ones((1, 1, 1, shape[3]), np.float32), np.zeros(shape[3], np.float32)
        return self.add(
            "DEPTHWISE_CONV_2D", [self.input(shape), *weights], shape, padding="VALID", strides=(1, 1)
        )


def lowered(path, feeds, patterns=PATTERNS, form=0):
    """The rewritten file, or None if nothing matched. For each list of inputs, it answers or fails alike."""
    after = path.with_name("after.tflite")
    if not apply_pass(pattern_pass("lower", read_model(path).graph(), *patterns), path, after, form=form):
        return None
    for number, inputs in enumerate(feeds):
        expected = outputs_of(path, inputs, xnnpack=False)
        assert expected or number
        for xnnpack in (True, False):
            actual = outputs_of(after, inputs, xnnpack)
            assert (actual is None) == (expected is None), (number, xnnpack, actual)
            for new, old in zip(actual or (), expected or (), strict=True):
                if not xnnpack:  # the built-in DIV gives the largest float for an infinity
                    new, old = (np.nan_to_num(each, nan=np.nan) for each in (new, old))
                np.testing.assert_allclose(new, old, rtol=3e-5, atol=2e-6, strict=True)
    return after


def release(path):
    return max(needed_release(flatbuffer.parse(path)), (1, 12, 0))
