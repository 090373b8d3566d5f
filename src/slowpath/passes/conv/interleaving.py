"""Ways to lay a convolution's phases side by side.

Each makes (N, H * down, W * across, C) of (N, H, W, down * across * C). None reads a size at run time or
changes the first one, so GPU delegates take them all.
"""

from __future__ import annotations

from functools import reduce

import numpy as np

from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.view import Array, Op, Pair, Quantization, Shape
from slowpath.passes.lowering.copying import cut, item, joined

ONE = 2  # as a quantized weight. Old runtimes need a product's scale to be less than the output's


def by_reshape(graph: MutableGraph, y: Value, phases: Pair) -> Value:
    """Only at the declared height and width, which the caller has to hold."""
    shape, down = _interleaved(y, phases), phases[0]
    if down > 1 and y.shape[2] != 1:
        run = (y.shape[3] or 0) // down
        y = joined(graph, [cut(graph, y, {3: (at * run, (at + 1) * run)}) for at in range(down)], 2)
    return graph.reshape_batch(y, *shape)


def by_depth_to_space(graph: MutableGraph, y: Value, phases: Pair) -> Value:
    """For as many phases across as down. Or for one column, with channels that the phases divide."""
    down, across = phases
    y = graph.emit("depth_to_space", [y], _interleaved(y, (down, down)), block_size=down)
    return y if across == down else joined(graph, [item(graph, y, 2, at) for at in range(down)], 3)


def in_groups(channels: int, phases: Pair, group: int) -> list[int]:
    """The order of `y`'s channels that `by_transposed_conv` needs: all phases of one group come together."""
    places = np.arange(phases[0] * phases[1] * channels).reshape(-1, channels)
    return [int(each) for at in range(0, channels, group) for each in places[:, at : at + group].ravel()]


def by_transposed_conv(graph: MutableGraph, y: Value, phases: Pair, group: int) -> Value:
    """Ones that only move values. No other op that old runtimes have follows both the batch and the length.

    Each takes a `group` of the channels, as its work grows with their square.

    They follow only under XNNPACK, like the op that they come from. A built-in kernel would crop to the
    stored shape, so an unread reshape fails first. XNNPACK drops that.
    """
    corner = (1,) * len(y.shape)
    single = graph.window(y, {at: ((size or 0) - 1, None, 1) for at, size in enumerate(y.shape)}, corner)
    if y.quantization:  # the GPU accelerator crashes on a quantized tensor that nothing reads
        single = graph.emit("dequantize", [single], like=single.in_float())
    graph.keep(graph.reshape(single, corner))
    width, total = group * phases[0] * phases[1], y.shape[3] or 0
    parts = [
        cut(graph, y, {3: (at, min(at + width, total))}) for at in range(0, total, width) if width < total
    ]
    move = _spread_and_added if min(phases) > 1 and not y.quantization else _moved
    return joined(graph, [move(graph, each, phases) for each in parts or [y]], 3)


def _spread_and_added(graph: MutableGraph, y: Value, phases: Pair) -> Value:
    """Each phase by a filter of one tap. XNNPACK multiplies by every tap, so this is less work in 2-D.

    A phase is then shifted by a slice, as XNNPACK pads slowly.
    """
    (down, across), shape = phases, _interleaved(y, phases)
    batch, height, width, channels = (size or 0 for size in shape)
    y = graph.pad(y, [(0, 0), (1, 1), (1, 1), (0, 0)])
    spread = (batch, height + down + 1, width + across + 1, channels)
    sizes, ones = graph.integers(spread), graph.constant(_moves(channels, (1, 1)), y.dtype)
    terms = []
    for at, (row, column) in enumerate(np.ndindex(phases)):
        phase = cut(graph, y, {3: (at * channels, (at + 1) * channels)})
        phase = graph.emit("transpose_conv", [sizes, ones, phase], spread, y, strides=phases, padding="VALID")
        terms.append(
            graph.window(phase, {1: (down - row, -1 - row, 1), 2: (across - column, -1 - column, 1)}, shape)
        )
    return reduce(lambda left, right: graph.emit("add", [left, right]), terms)


def _moved(graph: MutableGraph, y: Value, phases: Pair) -> Value:
    shape = _interleaved(y, phases)
    ones = _moves(shape[3] or 0, phases)
    if y.quantization:
        kernel = graph.constant(ones * ONE, y.dtype, Quantization((1 / ONE,)))
    else:
        kernel = graph.constant(ones, y.dtype)
    inputs = [graph.integers([size or 0 for size in shape]), kernel, y]
    return graph.emit("transpose_conv", inputs, shape, y, strides=phases, padding="VALID")


def only_interleaves(op: Op) -> bool:
    """Whether `by_transposed_conv` made it."""
    conv = op.conv
    if not conv or conv.bias or not (shape := conv.filter.fixed_shape) or conv.filter_layout != "OHWI":
        return False
    if shape[1:3] not in (conv.strides, (1, 1)) or shape[3:] != (shape[0] * shape[1] * shape[2],):
        return False
    values = conv.filter.values
    return values is not None and np.array_equal(values != 0, _moves(shape[0], (shape[1], shape[2])))


def _moves(channels: int, phases: Pair) -> Array:
    """The filter, as OHWI."""
    count = phases[0] * phases[1] * channels
    return np.eye(count, dtype=np.uint8).reshape(*phases, channels, count).transpose(2, 0, 1, 3)


def _interleaved(y: Value, phases: Pair) -> Shape:
    (height, width, channels), (down, across) = (size or 0 for size in y.shape[1:]), phases
    return y.shape[0], height * down, width * across, channels // (down * across)
