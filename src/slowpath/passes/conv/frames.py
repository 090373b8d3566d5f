"""A 3-D convolution's work as 2-D convolutions, with the frames along the depth as their batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.sizes import Size, reshaped, sizes_of
from slowpath.graph.view import Op, Pair
from slowpath.passes.conv.convolving import ConvAttributes, convolve
from slowpath.passes.conv.weights import Arrange, ArrayOps


@dataclass(frozen=True)
class Depth:
    """How the filter moves along the depth, over `pads` frames of zeros at the two ends."""

    taps: int
    stride: int
    dilation: int
    pads: tuple[Size, Size]

    def outputs(self, frames: Size) -> Size:
        return (
            frames + (self.pads[0] + self.pads[1] - ((self.taps - 1) * self.dilation + 1))
        ) // self.stride + 1


@dataclass(frozen=True)
class Filter:
    """`arranged` gives the weights after one more arrangement, which starts from DHWIO."""

    shape: tuple[int, ...]
    arranged: Callable[[Arrange], Value]
    bias: Value | None


def convolve_frames(
    graph: MutableGraph,
    x: Value,
    kernel: Filter,
    depth: Depth,
    how: ConvAttributes,
    pads: Sequence[Pair],
    like: Op,
    is_summed: bool,
) -> Value:
    """NDHWC into (N*D)HWC. The frames under the taps go side by side as channels, or are convolved apart."""
    taps, height, width, inputs, outputs = kernel.shape
    batch, frames, rows, columns, _ = sizes_of(graph, x)
    count = batch * depth.outputs(frames)
    views = (
        [x] if (taps, depth.stride) == (1, 1) and _is_unpadded(depth) else _under_each_tap(graph, x, depth)
    )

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
            reshaped(graph, view, [count, rows, columns, len(chosen) * inputs]), [(0, 0), *pads, (0, 0)]
        )
        return convolve(graph, images, kernel.arranged(arrange), bias, how, like)

    if not is_summed:
        return convolved(graph.concat(views, len(views[0].shape) - 1), range(taps), kernel.bias)
    terms = [convolved(view, [tap], None if tap else kernel.bias) for tap, view in enumerate(views)]
    return reduce(lambda total, term: graph.emit("add", [total, term]), terms)


def convolve_along_depth(
    graph: MutableGraph, x: Value, kernel: Filter, depth: Depth, how: ConvAttributes, like: Op
) -> Value:
    """For a filter of one pixel that skips none: the depth is the height, and each frame one row."""
    taps, _, _, inputs, outputs = kernel.shape

    def arrange(ops: ArrayOps, weights: Any) -> Any:
        order = ["HWIO".index(letter) for letter in graph.capabilities.filter_layout]
        return ops.transpose(ops.reshape(weights, (taps, 1, inputs, outputs)), order)

    rows = _padded_rows(graph, x, depth.pads)
    how = replace(how, strides=(depth.stride, 1), dilations=(depth.dilation, 1), padding="VALID")
    return convolve(graph, rows, kernel.arranged(arrange), kernel.bias, how, like)


def _is_unpadded(depth: Depth) -> bool:
    return all(pad.known == 0 for pad in depth.pads)


def _padded_rows(graph: MutableGraph, x: Value, pads: tuple[Size, Size]) -> Value:
    """Each frame as one row: in four dimensions, which every release of LiteRT can pad."""
    batch, frames, rows, columns, channels = sizes_of(graph, x)
    x = reshaped(graph, x, [batch, frames, rows * columns, channels])
    front, back = pads
    if front.known is not None and back.known is not None:
        return graph.pad(x, [(0, 0), (front.known, back.known), (0, 0), (0, 0)])
    amounts = graph.emit("pack", [graph.sizes([0, each.item, 0, 0]) for each in pads], (4, 2), axis=1)
    return graph.emit("pad", [x, amounts], x.shape)


def _under_each_tap(graph: MutableGraph, x: Value, depth: Depth) -> list[Value]:
    frames, stride = sizes_of(graph, x)[1], depth.stride
    count, offsets = depth.outputs(frames).known, [tap * depth.dilation for tap in range(depth.taps)]
    if stride > 1 and count is not None and None not in x.shape[1:]:
        return _under_each_strided_tap(graph, x, depth, count, offsets)
    rows = _padded_rows(graph, x, depth.pads)
    shape = (rows.shape[0], count, *rows.shape[2:])

    def end(offset: int) -> int | None:
        return offset - offsets[-1] or None if count is None else offset + (count - 1) * stride + 1

    return [graph.window(rows, {1: (offset, end(offset), stride)}, shape) for offset in offsets]


def _under_each_strided_tap(
    graph: MutableGraph, x: Value, depth: Depth, count: int, offsets: list[int]
) -> list[Value]:
    """XNNPACK slices only with a step of 1, so each `stride` frames become one row, to take a part of."""
    stride, (front, back) = depth.stride, depth.pads
    padded = (x.shape[1] or 0) + (front.known or 0) + (back.known or 0)
    rows = _padded_rows(graph, x, (front, back + -padded % stride))
    batch, frames, pixels, channels = rows.shape
    assert frames and pixels
    rows = graph.reshape(rows, (batch, frames // stride, stride * pixels, channels))

    def under(group: int, place: int) -> Value:
        bounds = {1: (group, group + count, 1), 2: (place * pixels, (place + 1) * pixels, 1)}
        return graph.window(rows, bounds, (batch, count, pixels, channels))

    return [under(*divmod(offset, stride)) for offset in offsets]
