"""A depthwise convolution as a sum of shifted slices, each times one row of weights.

XLA on a CPU has no kernel for depthwise convolutions, but it fuses such a sum into one vectorized loop.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from itertools import product

from slowpath.graph.builder import Builder, Lowering, Value
from slowpath.graph.view import HALF_TYPES, Convolution, Op, Pair
from slowpath.measure.verify.outputs import EXACT
from slowpath.passes.base import Pass
from slowpath.passes.pattern import op_pass
from slowpath.results.errors import Reason, Refusal

TO_THE_END = 2**31 - 1


def as_shifted_sums(ops: Iterable[Op]) -> Pass:
    # IsolatedOp, an op shows nothing of what fusing with its neighbours gains.
    return op_pass("depthwise-as-sums", EXACT, tuple(ops), forms, as_one_group=True)


def forms(op: Op) -> list[Lowering]:
    assert op.conv is not None
    if op.dtype in HALF_TYPES:
        raise Refusal(
            Reason.PRECISION, "It computes in 16 bits, where another order of sums gives another result."
        )
    if len(op.conv.filter.fixed_shape or ()) != 4:
        raise Refusal(Reason.DYNAMIC, "The shape of its filter is only known at run time.")
    return [_lower]


def _lower(build: Builder, op: Op) -> Value:
    conv = op.conv
    assert conv is not None and conv.filter.fixed_shape is not None
    height, width, channels, multiplier = conv.filter.fixed_shape
    x = build.input(conv.data, (None,) * 4)
    if conv.channels_first:
        x = build.transpose(x, (0, 2, 3, 1))
    reach = (conv.dilations[0] * (height - 1), conv.dilations[1] * (width - 1))
    x = _padded(build, conv, x, reach)
    if multiplier > 1:
        x = build.take(x, [channel for channel in range(channels) for _ in range(multiplier)], axis=3)
    rows = build.weights(
        conv.filter, lambda ops, w: ops.reshape(w, (height * width, channels * multiplier)), 1
    )

    def term(row: int, column: int) -> Value:
        begin = (row * conv.dilations[0], column * conv.dilations[1])
        end = [
            start - far or TO_THE_END for start, far in zip(begin, reach, strict=True)
        ]  # counted from the back
        corners = build.vector([0, *begin, 0]), build.vector([0, *end, TO_THE_END])
        window = build.crop(x, *corners, x.shape, (1, *conv.strides, 1))
        return build.emit("times", [window, build.take(rows, [row * width + column])], x.shape)

    terms = (term(*tap) for tap in product(range(height), range(width)))
    y = reduce(lambda total, each: build.emit("plus", [total, each], each.shape), terms)
    return build.transpose(y, (0, 3, 1, 2)) if conv.channels_first else y


def _padded(build: Builder, conv: Convolution, x: Value, reach: Pair) -> Value:
    if conv.padding != "SAME":
        return build.pad(x, [(0, 0), *(conv.explicit_padding or [(0, 0)] * 2), (0, 0)])
    if conv.strides == (1, 1):
        return build.pad(x, [(0, 0), *((far // 2, far - far // 2) for far in reach), (0, 0)])
    # With a stride, SAME depends on the input's size. XLA folds this arithmetic when it compiles.
    strides, last = [1, *conv.strides, 1], build.arithmetic("subtract", build.shape_of(x), [1] * 4)
    last_start = build.arithmetic("multiply", build.arithmetic("divide", last, strides), strides)
    total = build.arithmetic("subtract_to_zero", build.arithmetic("add", last_start, [0, *reach, 0]), last)
    front = build.arithmetic("divide", total, [2] * 4)
    amounts = build.emit("pair_up", [front, build.arithmetic("subtract", total, front)], (4, 2))
    return build.emit("pad", [x, amounts], x.shape)
