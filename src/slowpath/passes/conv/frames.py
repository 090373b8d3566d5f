"""A 3-D convolution's work as 2-D convolutions, with the frames along the depth as their batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.sizes import Size, by_remainder, reshaped
from slowpath.graph.view import Op, Pair
from slowpath.passes.conv.convolving import ConvAttributes, convolve
from slowpath.passes.conv.weights import Arrange, ArrayOps


@dataclass(frozen=True)
class Depth:
    """How the filter moves along the depth, over `pads` frames of zeros at the two ends.

    It starts `shifts[(frames - 1) % stride]` frames late, as SAME padding has it when there is a stride.
    """

    taps: int
    stride: int
    dilation: int
    pads: Pair
    shifts: tuple[int, ...] = ()

    def outputs(self, frames: Size) -> Size:
        return (frames + (sum(self.pads) - (self.taps - 1) * self.dilation - 1)) // self.stride + 1


@dataclass(frozen=True)
class Filter:
    """`arranged` gives the weights after one more arrangement, which starts from DHWIO."""

    shape: tuple[int, ...]
    arranged: Callable[[Arrange], Value]
    bias: Value | None


def convolve_frames(
    graph: MutableGraph,
    x: Value,
    sizes: Sequence[Size],
    kernel: Filter,
    depth: Depth,
    how: ConvAttributes,
    pads: Sequence[Pair],
    like: Op,
    is_summed: bool,
) -> Value:
    """NDHWC into (N*D)HWC. The frames under the taps go side by side as channels, or are convolved apart."""
    taps, height, width, inputs, outputs = kernel.shape
    batch, frames, rows, columns, _ = sizes
    count = batch * depth.outputs(frames)
    is_plain = (taps, depth.stride, depth.pads) == (1, 1, (0, 0))
    views = [x] if is_plain else _under_each_tap(graph, x, sizes, depth)

    def convolved(view: Value, chosen: Sequence[int], bias: Value | None) -> Value:
        def arrange(ops: ArrayOps, weights: Any) -> Any:
            weights = weights if len(chosen) == taps else ops.take(weights, chosen)
            weights = ops.reshape(
                ops.transpose(weights, (1, 2, 0, 3, 4)), (height, width, len(chosen) * inputs, outputs)
            )
            return ops.transpose(
                weights, ["HWIO".index(letter) for letter in graph.capabilities.filter_layout]
            )

        images = graph.pad(
            reshaped(graph, view, [count, rows, columns, len(chosen) * inputs], inferred=0),
            [(0, 0), *pads, (0, 0)],
        )
        return convolve(graph, images, kernel.arranged(arrange), bias, how, like)

    if not is_summed and depth.stride > 1 and taps > 1:
        views = [reshaped(graph, view, [count * rows * columns, inputs]) for view in views]
    if not is_summed:
        return convolved(graph.concat(views, len(views[0].shape) - 1), range(taps), kernel.bias)
    terms = [convolved(view, [tap], None if tap else kernel.bias) for tap, view in enumerate(views)]
    return reduce(lambda total, term: graph.emit("add", [total, term]), terms)


def convolve_along_depth(
    graph: MutableGraph, x: Value, sizes: Sequence[Size], kernel: Filter, how: ConvAttributes, like: Op
) -> Value:
    """For a filter of one pixel that skips none: the depth is the height, and each frame one row."""
    taps, _, _, inputs, outputs = kernel.shape

    def arrange(ops: ArrayOps, weights: Any) -> Any:
        order = ["HWIO".index(letter) for letter in graph.capabilities.filter_layout]
        return ops.transpose(ops.reshape(weights, (taps, 1, inputs, outputs)), order)

    batch, frames, rows, columns, _ = sizes
    x = reshaped(graph, x, [batch, frames, rows * columns, inputs], inferred=2)
    return convolve(graph, x, kernel.arranged(arrange), kernel.bias, how, like)


def _under_each_tap(graph: MutableGraph, x: Value, sizes: Sequence[Size], depth: Depth) -> list[Value]:
    """Each frame is one row: in four dimensions, which every release of LiteRT can pad."""
    (batch, frames, rows, columns, channels), stride = sizes, depth.stride
    if stride == 1:
        x = reshaped(graph, x, [batch, frames, rows * columns, channels], inferred=2)
    else:  # XNNPACK slices only with a step of 1, and LiteRT's own kernel copies one last axis at a time
        x = reshaped(graph, x, [batch, frames, 1, rows * columns * channels], inferred=3)
    looked_up = by_remainder(graph, x, 1, stride)
    x = graph.pad(x, [(0, 0), depth.pads, (0, 0), (0, 0)])
    shape, reach = (
        (x.shape[0], depth.outputs(frames).declared, *x.shape[2:]),
        (depth.taps - 1) * depth.dilation,
    )

    def under(offset: int) -> Value:
        begin = looked_up([offset + shift for shift in depth.shifts]) if any(depth.shifts) else offset
        return graph.window(x, {1: (begin, offset - reach or None, stride)}, shape)

    return [under(tap * depth.dilation) for tap in range(depth.taps)]
