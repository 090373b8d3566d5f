"""A convolution with few filters or channels, reshaped to fill the vector lanes.

Neighbouring outputs become more filters of one wider convolution, and neighbouring inputs more channels.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from slowpath.graph.mutable import Lowering, MutableGraph, Value
from slowpath.graph.view import Graph, Op
from slowpath.passes.conv.conv_plans import MOVE_VALUE, START_OPS
from slowpath.passes.conv.convolving import LANES, ConvAttributes, convolve
from slowpath.passes.conv.convs import Conv, read_conv
from slowpath.passes.conv.winograd import Axis
from slowpath.passes.pattern import pattern

WORTH_IT = 0.75  # of the plain convolution's cost


@dataclass(frozen=True)
class Widening:
    """Along one axis, `outputs` at a time from groups of `inputs`."""

    axis: Axis
    outputs: int
    inputs: int

    @property
    def steps(self) -> int:
        return -(-self.axis.outputs // self.outputs)

    @property
    def stride(self) -> int:
        return self.outputs * self.axis.stride // self.inputs

    @property
    def taps(self) -> int:
        return -(-(self.axis.kernel + (self.outputs - 1) * self.axis.stride) // self.inputs)

    @property
    def padding(self) -> tuple[int, int]:
        """The back also rounds the length up to whole groups."""
        length = self.axis.front + self.axis.inputs
        needed = max((self.steps - 1) * self.stride + self.taps, -(-length // self.inputs)) * self.inputs
        return self.axis.front, needed - length

    def cost(self, other_taps: int, channels: int, filters: int) -> float:
        """Each tap costs about one channel more, to find its input."""
        lanes = -(-self.outputs * filters // LANES) * LANES
        copied = self.axis.inputs * channels * (self.inputs > 1)
        cropped = self.axis.outputs * filters * bool(self.axis.outputs % self.outputs)
        depth = other_taps * self.taps * (self.inputs * channels + 1)
        return self.steps * (depth + 4) * lanes + (copied + cropped) * MOVE_VALUE


@pattern("conv_2d")
def fill_the_lanes(view: Graph, op: Op) -> Lowering | None:
    if not (conv := read_conv(op)):
        return None
    filters, _, _, channels = conv.kernel.shape
    # An image that is one column wide holds the same values, in the same order, as one that is a row.
    columns = conv.columns
    is_column = (columns.inputs, columns.outputs, columns.kernel, columns.front) == (1, 1, 1, 0)
    across, along = (conv.columns, conv.rows) if is_column else (conv.rows, conv.columns)
    ways = [
        Widening(along, outputs, inputs)
        for outputs in range(1, max(1, 2 * LANES // filters) + 1)
        for inputs in range(1, outputs * along.stride + 1)
        if outputs * along.stride % inputs == 0
    ]
    plain, *costs = (way.cost(across.kernel, channels, filters) for way in [ways[0], *ways])
    if min(costs) + START_OPS / across.outputs > WORTH_IT * plain:
        return None
    return partial(_lower, conv, Widening(across, 1, 1), ways[costs.index(min(costs))], is_column)


def _lower(conv: Conv, rows: Widening, columns: Widening, is_column: bool, graph: MutableGraph) -> Value:
    kernel, batch = conv.kernel.swapaxes(1, 2) if is_column else conv.kernel, conv.shape[0]
    filters, height, width, channels = kernel.shape
    shifted = np.zeros(
        (columns.outputs, filters, height, columns.taps * columns.inputs, channels), np.float32
    )
    for output in range(columns.outputs):
        shifted[output, :, :, output * columns.axis.stride :][:, :, :width] = kernel
    wide = shifted.reshape(-1, height, columns.taps, columns.inputs * channels)

    x = graph.read(conv.x)
    graph.hold_sizes(x)
    x = graph.reshape_batch(x, batch, rows.axis.inputs, columns.axis.inputs, channels)
    x = graph.pad(x, [(0, 0), rows.padding, columns.padding, (0, 0)])
    tall, long = x.shape[1] or 0, (x.shape[2] or 0) // columns.inputs
    x = graph.reshape_batch(x, batch, tall, long, columns.inputs * channels)
    stored = wide.transpose(["OHWI".index(letter) for letter in graph.capabilities.filter_layout])
    bias = graph.constant(np.tile(conv.bias, columns.outputs), "float32") if conv.bias.any() else None
    how = ConvAttributes((rows.stride, columns.stride), activation=conv.op.activation)
    y = convolve(graph, x, graph.constant(stored), bias, how, conv.op)
    y = graph.reshape_batch(y, batch, y.shape[1], (y.shape[2] or 0) * columns.outputs, filters)
    y = graph.trim(y, (batch, rows.axis.outputs, columns.axis.outputs, filters))
    return graph.reshape_batch(y, *conv.shape)
