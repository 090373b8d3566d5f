"""Random graphs full of transposes, described once and built in each format."""

from dataclasses import dataclass, field

import numpy as np

from slowpath.formats.recognise import read_model
from slowpath.passes.layout.cancel_transposes import cancel_transposes
from support.passes import apply_pass

BATCH = 5  # no other axis is this long at first, so a builder can leave it free


@dataclass
class Step:
    """`inputs` number the tensors made so far, from the graph's input up."""

    kind: str
    inputs: list[int]
    shapes: list[tuple[int, ...]]
    details: dict = field(default_factory=dict)


class RandomGraph:
    """Mostly what a converter writes: a barrier between two transposes, then a few layout-agnostic ops."""

    KINDS = (
        *("barrier", "barrier", "barrier", "transpose", "unary", "residual", "weights", "gate", "lower_rank"),
        *("pad", "concat", "split", "slice", "strided_slice", "reduce", "softmax", "tile", "reshape_like"),
    )

    def __init__(self, seed, length=14):
        self._random = random = np.random.default_rng(seed)
        rank = random.choice([2, 3, 4, 4, 4, 5])
        self.shapes = [(BATCH, *map(int, random.choice([1, 2, 3, 3, 4, 4], rank - 1)))]
        self.steps, self._weights, self._order = [], set(), self._shuffle(rank)
        x = self.barrier(0)
        for _ in range(length):
            peers = [
                at for at, shape in enumerate(self.shapes) if len(shape) == rank and np.prod(shape) < 4000
            ]
            x = x if x in peers and random.random() < 0.8 else int(random.choice(peers))
            x = getattr(self, random.choice(self.KINDS))(x)
        self.barrier(x if len(self.shapes[x]) == rank else 0)
        read = {at for step in self.steps for at in step.inputs}
        computed = [at for at in range(1, len(self.shapes)) if at not in self._weights]
        self.outputs = [at for at in computed if at not in read or random.random() < 0.04]

    def _add(self, kind, inputs, *shapes, **details):
        self.steps.append(Step(kind, inputs, [tuple(map(int, shape)) for shape in shapes], details))
        self.shapes += self.steps[-1].shapes
        return len(self.shapes) - 1

    def _shuffle(self, rank):
        order = self._random.permutation(rank).tolist()
        return order[::-1] if order == sorted(order) else order

    def _axis(self, x):
        return int(self._random.integers(-len(self.shapes[x]), len(self.shapes[x])))

    def _pick(self, *choices):
        return choices[self._random.integers(len(choices))]

    def _with(self, x, axis, size):
        shape = list(self.shapes[x])
        shape[axis] = size
        return shape

    def _twin(self, x):
        return self._pick(*(at for at, shape in enumerate(self.shapes) if shape == self.shapes[x]))

    def transpose(self, x, order=None):
        order = self._shuffle(len(self.shapes[x])) if order is None else order
        return self._add("transpose", [x], [self.shapes[x][axis] for axis in order], order=order)

    def barrier(self, x):
        inner = self.transpose(x, self._order)
        mixed = self._add("barrier", [inner], self.shapes[inner])
        return self.transpose(mixed, np.argsort(self._order).tolist())

    def unary(self, x):
        return self._add("unary", [x], self.shapes[x], name=self._pick("tanh", "abs", "sigmoid"))

    def _binary(self, x, other):
        operands = self._pick([x, other], [other, x])
        return self._add("binary", operands, self.shapes[x], name=self._pick("add", "subtract", "multiply"))

    def residual(self, x):
        return self._binary(x, self._twin(x))

    def weights(self, x):
        kept = self.shapes[x][self._random.integers(len(self.shapes[x]) + 1) :]
        values = self._random.normal(size=[self._pick(1, size) for size in kept]).astype(np.float32)
        weights = self._add(
            "weights", [], values.shape, values=values, stored=self._pick("plain", "half", "own")
        )
        self._weights.add(weights)
        return (
            self._binary(x, weights)
            if self._pick(0, 1, 1)
            else self._add("prelu", [x, weights], self.shapes[x])
        )

    def reduce(self, x, axes=None, keep=None):
        axes = axes or list({self._axis(x) % len(self.shapes[x]) for _ in range(2)})
        keep = self._pick(True, False) if keep is None else keep
        shape = [
            1 if at in axes else size for at, size in enumerate(self.shapes[x]) if keep or at not in axes
        ]
        return self._add("reduce", [x], shape, axes=axes, keep=keep, name=self._pick("mean", "max", "sum"))

    def gate(self, x):
        return self._binary(x, self.unary(self.reduce(x, keep=True)))

    def lower_rank(self, x):
        return self._binary(x, self.reduce(self._twin(x), [0], keep=False))

    def pad(self, x):
        mirror = self._pick(True, False)
        amounts = self._random.integers(2, size=(len(self.shapes[x]), 2)).astype(np.int32)
        shape = self.shapes[x] + amounts.sum(1)
        return self._add("pad", [x], shape, amounts=amounts, mirror=mirror, computed=self._pick(0, 0, 1))

    def concat(self, x):
        axis = self._axis(x)
        return self._add(
            "concat", [x, self._twin(x)], self._with(x, axis, 2 * self.shapes[x][axis]), axis=axis
        )

    def split(self, x):
        axis = self._axis(x)
        size = self.shapes[x][axis]
        sizes = [size // 2, size - size // 2] if size > 1 else [1]
        return self._add("split", [x], *(self._with(x, axis, each) for each in sizes), axis=axis, sizes=sizes)

    def slice(self, x):
        begin = [int(self._random.integers(min(size, 2))) for size in self.shapes[x]]
        return self._add("slice", [x], np.subtract(self.shapes[x], begin), begin=begin)

    def strided_slice(self, x):
        choices = (slice(None), slice(None), slice(None, None, 2), slice(-2, None), slice(None, None, -1), -1)
        index = [self._pick(*choices) for _ in self.shapes[x]]
        index = tuple(self._pick(index, index, [..., *index[2:]], index[:1]))
        return self._add("strided_slice", [x], np.empty(self.shapes[x])[index].shape, index=index)

    def softmax(self, x):
        return self._add("softmax", [x], self.shapes[x])

    def tile(self, x):
        times = self._random.integers(1, 3, len(self.shapes[x])).astype(np.int32)
        return self._add("tile", [x], self.shapes[x] * times, times=times)

    def reshape_like(self, x):
        return self._add("reshape_like", [self._twin(x), x], self.shapes[x])


def cancelled(path, target):
    model = read_model(path)
    return apply_pass(cancel_transposes(model.graph().signature), model, target) and target


def transposed_elements(path):
    """Without the transposes that only move axes of size 1. The shapes must be in the file."""
    total = 0
    for op in read_model(path).graph().ops:
        if op.type.lower() == "transpose":
            sizes = [size or BATCH for size in op.inputs[0].shape]
            moved = [axis for axis in op.inputs[1].read() if sizes[axis] > 1]
            total += int(np.prod(sizes)) * (moved != sorted(moved))
    return total
