"""Small LiteRT graphs for the clean-up patterns, and a check that a pattern keeps their outputs."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from slowpath.formats.litert.model_builder import ModelBuilder
from slowpath.graph.view import Graph
from slowpath.passes.pattern import pattern_pass
from support.command import noise
from support.litert import op_types, run
from support.passes import apply_pass


class Net(ModelBuilder):
    """One input, `x`. Operands are tensors' indices, or arrays to store."""

    def __init__(self, *shape, dtype="float32"):
        super().__init__()
        self.shape, self.x = shape, self.tensor("x", shape, dtype)

    def add(self, name, *operands, shape=None, options=None, dtype="float32"):
        inputs = [self.constant(each) if isinstance(each, np.ndarray) else each for each in operands]
        output = self.tensor(f"{name}_{len(self.tree.subgraphs[0].tensors)}", shape or self.shape, dtype)
        return self.op(name, inputs, output, options)

    def dense(self, x, weights, shape, bias=-1, activation=0):
        options = schema.FullyConnectedOptionsT(activation, keepNumDims=len(shape) > 2)
        return self.add("FULLY_CONNECTED", x, weights, bias, shape=shape, options=options)

    def save(self, folder, *outputs):
        return self.write(folder / "before.tflite", [self.x], list(outputs))


def floats(values):
    return np.array(values, np.float32)


def whole(values):
    return np.array(values, np.int32)


def convolution(folder, shape, kernel, strides=(1, 1), padding="SAME", pads=None, activation=0, **options):
    net, weights = Net(*shape), options.pop("weights", lambda net, values: values)
    x, sizes = net.x, list(shape)
    if pads:
        sizes[1:3] = (size + sum(amount) for size, amount in zip(shape[1:3], pads, strict=True))
        x = net.add("PAD", x, whole([(0, 0), *pads, (0, 0)]), shape=sizes)
    lengths = [
        size and -(-(size if padding == "SAME" else size - taps + 1) // stride)
        for size, taps, stride in zip(sizes[1:3], kernel[1:3], strides, strict=True)
    ]
    stored = schema.Conv2DOptionsT(getattr(schema.Padding, padding), *strides[::-1], activation, **options)
    operands = weights(net, noise(*kernel, seed=1)), noise(kernel[0], seed=2)
    return net.save(
        folder, net.add("CONV_2D", x, *operands, shape=(shape[0], *lengths, kernel[0]), options=stored)
    )


def swept(path, *patterns, inputs=()):
    """The op types after the patterns, or None if they left the file alone. Checks the first output."""
    after = path.with_name("after.tflite")
    if not apply_pass(pattern_pass("swept", Graph.empty(), *patterns, everywhere=True), path, after):
        return None
    assert inputs, "a rewritten model has to be run"
    for x in inputs:
        expected = run(path, x, xnnpack=False)
        allowed = 1e-5 * max(np.abs(expected).max(), 10)
        for xnnpack in (True, False):
            np.testing.assert_allclose(run(after, x, xnnpack), expected, rtol=0, atol=allowed, strict=True)
    return op_types(after)
