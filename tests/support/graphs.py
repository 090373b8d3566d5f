"""Random .tflite graphs, and a check that a step of the clean-ups keeps their outputs at every size."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from slowpath.formats.litert.emitter import OPTIONS, with_options
from slowpath.formats.litert.model_builder import ModelBuilder
from slowpath.formats.recognise import read_model
from slowpath.passes.base import PassContext
from slowpath.passes.cleanups import CLEANUPS, steps_of
from support.litert import run

STEPS = dict(zip(CLEANUPS, steps_of(CLEANUPS), strict=True))


class Sketch(ModelBuilder):
    """One input, `x`. An operand is a tensor's index, an array to store, or a list of integers."""

    def __init__(self, seed, *shape, half=False):
        super().__init__()
        self.random, self.half = np.random.default_rng(seed), half
        self.x = self.tensor("x", shape)
        self.shapes = {self.x: shape}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def noise(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def add(self, name, *operands, shape=None, dtype="float32", scale=0, **options):
        inputs = [each if isinstance(each, int) else self.stored(each) for each in operands]
        if shape is None:
            shape = np.broadcast_shapes(*(self.shapes[each] for each in inputs))
        y = self.tensor(f"{name}_{len(self.tree.subgraphs[0].tensors)}", shape, dtype, scale)
        self.shapes[y], kind = tuple(shape), OPTIONS[name]
        options = {key: value for key, value in options.items() if value is not None}
        return self.op(name, inputs, y, kind and with_options(kind(), options), 1 + (name == "BROADCAST_TO"))

    def stored(self, values):
        values = np.array(values, np.int32) if isinstance(values, list | tuple) else np.asarray(values)
        is_packed = self.half and values.dtype == np.float32
        index = self.constant(values.astype(np.float16) if is_packed else values)
        self.shapes[index] = values.shape
        return self.add("DEQUANTIZE", index) if is_packed else index

    def conv(self, x, outputs=None, taps=3, stride=1, padding="SAME", activation=None, depthwise=False):
        batch, *lengths, inputs = self.shapes[x]
        outputs = outputs or inputs
        lengths = [-(-(size if padding == "SAME" else size - taps + 1) // stride) for size in lengths]
        kernel = self.noise(*((1, taps, taps, outputs) if depthwise else (outputs, taps, taps, inputs)))
        options = {"strides": (stride, stride), "padding": padding, "activation": activation}
        options |= {"depth_multiplier": outputs // inputs} if depthwise else {}
        name = "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D"
        return self.add(
            name, x, kernel / taps, self.noise(outputs), shape=(batch, *lengths, outputs), **options
        )

    def dense(self, x, units, activation=None, bias=True):
        *rows, depth = self.shapes[x]
        operands = self.noise(units, depth) / 2, self.noise(units) if bias else -1
        options = {"keep_num_dims": len(rows) > 1, "activation": activation}
        return self.add("FULLY_CONNECTED", x, *operands, shape=(*rows, units), **options)

    def reshape(self, x, *target, sizes=None):
        shape = np.empty(self.shapes[x]).reshape(target).shape
        return self.add("RESHAPE", x, target if sizes is None else sizes, shape=shape)

    def transpose(self, x, *order):
        return self.add("TRANSPOSE", x, order, shape=[self.shapes[x][axis] for axis in order])

    def concat(self, axis, *parts, dtype="float32"):
        shape = np.concatenate([np.empty(self.shapes[each]) for each in parts], axis).shape
        return self.add("CONCATENATION", *parts, shape=shape, axis=axis, dtype=dtype)

    def stack(self, axis, *parts, dtype="float32"):
        shape = np.stack([np.empty(self.shapes[each]) for each in parts], axis).shape
        return self.add("PACK", *parts, shape=shape, axis=axis, values_count=len(parts), dtype=dtype)

    def mean(self, x, *axes):
        return self.add(
            "MEAN", x, axes, shape=np.zeros(self.shapes[x]).sum(axes, keepdims=True).shape, keep_dims=True
        )

    def item(self, x, axis, position, masked=True, dtype="float32"):
        """x[..., position, ...], with the other axes kept by masks or by their declared sizes."""
        shape, bit = self.shapes[x], 1 << axis
        begin = [position if at == axis else 0 for at in range(len(shape))]
        end = [position + 1 if at == axis else size for at, size in enumerate(shape)]
        mask = (2 ** len(shape) - 1 - bit) * masked
        options = {"begin_mask": mask, "end_mask": mask, "shrink_axis_mask": bit, "dtype": dtype}
        return self.add(
            "STRIDED_SLICE", x, begin, end, [1] * len(shape), shape=np.delete(shape, axis).tolist(), **options
        )

    def sizes(self, x, *items):
        """A vector, in which (axis,) stands for that size of x."""
        shape = self.add(
            "SHAPE", x, shape=[len(self.shapes[x])], dtype="int32", out_type=schema.TensorType.INT32
        )
        parts = (
            self.item(shape, 0, each[0], dtype="int32")
            if isinstance(each, tuple)
            else self.stored(np.int32(each))
            for each in items
        )
        return self.stack(0, *parts, dtype="int32")

    def save(self, folder, *outputs):
        return self.write(folder / "before.tflite", [self.x], list(outputs))


def stepped(pool, name, path, holds=False):
    """The op types after a step, or None if it had nothing to try.

    At the declared shape and with each axis resized, the result gives the original's answer. If it `holds`
    sizes it may give an error instead, but not for another batch.
    """
    model = read_model(path)
    step = STEPS[name](model.graph())
    if not step.ops:
        return None
    result = step.run(model, PassContext(pool))
    assert result, "a step that has ops must change something"
    assert name != "needless-ops" or not STEPS[name](result.model.graph()).ops
    shape, random = model.graph().inputs["x"].shape, np.random.default_rng(0)
    for axis in (None, *range(len(shape) - 1)):
        x = random.standard_normal(
            [size * (2 if at == axis else 1) for at, size in enumerate(shape)], np.float32
        )
        if (expected := _answer(path, x, xnnpack=False)) is None:
            assert axis is not None
            continue
        for xnnpack in (True, False) if axis is None or _answer(path, x, True) is not None else (False,):
            actual = _answer(result.model.path, x, xnnpack)
            if actual is not None or not (holds and axis):
                allowed = 2e-5 * max(np.abs(expected).max(), 1)
                np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed, strict=True)
    return [op.type for op in result.model.graph().ops if not op.output.is_constant]


def _answer(path, x, xnnpack):
    try:
        return run(path, x, xnnpack)
    except RuntimeError:
        return None
