"""Ways to lay a convolution's phases side by side.

Each makes (N, H * down, W * across, C) of (N, H, W, down * across * C). None reads a size at run time or
changes the first one, so GPU delegates take them all.
"""

from __future__ import annotations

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


def by_transposed_conv(graph: MutableGraph, y: Value, phases: Pair) -> Value:
    """One that only moves values. No other op that old runtimes have follows both the batch and the length.

    It follows them only under XNNPACK, like the op that it comes from. A built-in kernel would crop to the
    stored shape, so an unread reshape fails first. XNNPACK drops that.
    """
    shape = _interleaved(y, phases)
    stored, corner = [size or 0 for size in shape], (1,) * len(shape)
    last = {axis: ((size or 0) - 1, None, 1) for axis, size in enumerate(y.shape)}
    single = graph.window(y, last, corner)
    if y.quantization:  # the GPU accelerator crashes on a quantized tensor that nothing reads
        single = graph.emit("dequantize", [single], like=single.in_float())
    graph.keep(graph.reshape(single, corner))
    ones = _moves(stored[3], phases)
    kernel = (
        graph.constant(ones * ONE, y.dtype, Quantization((1 / ONE,)))
        if y.quantization
        else graph.constant(ones, y.dtype)
    )
    inputs = [graph.integers(stored), kernel, y]
    return graph.emit("transpose_conv", inputs, shape, y, strides=phases, padding="VALID")


def only_interleaves(op: Op) -> bool:
    """Whether `by_transposed_conv` made it."""
    conv = op.conv
    if not conv or conv.bias or not (shape := conv.filter.fixed_shape) or conv.filter_layout != "OHWI":
        return False
    if shape[1:3] != conv.strides or shape[3:] != (shape[0] * shape[1] * shape[2],):
        return False
    values = conv.filter.values
    return values is not None and np.array_equal(values != 0, _moves(shape[0], conv.strides))


def _moves(channels: int, phases: Pair) -> Array:
    """The filter, as OHWI."""
    count = phases[0] * phases[1] * channels
    return np.eye(count, dtype=np.uint8).reshape(*phases, channels, count).transpose(2, 0, 1, 3)


def _interleaved(y: Value, phases: Pair) -> Shape:
    (height, width, channels), (down, across) = (size or 0 for size in y.shape[1:]), phases
    return y.shape[0], height * down, width * across, channels // (down * across)
