"""A convolution with few filters or channels, reshaped to fill the vector lanes.

Neighbouring outputs become more filters of one wider convolution, and neighbouring inputs more channels.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from slowpath.formats.litert.netlist import VALID, Netlist, Node, Wire
from slowpath.passes.conv.conv_plans import LANES, MOVE_VALUE, START_OPS
from slowpath.passes.conv.convs import Conv, read_conv
from slowpath.passes.conv.winograd import Axis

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


def fill_the_lanes(net: Netlist, node: Node) -> Wire | None:
    if not (conv := read_conv(net, node)):
        return None
    filters, _, _, channels = conv.kernel.shape
    # An image that is one column wide holds the same values, in the same order, as one that is a row.
    is_column = (conv.columns.inputs, conv.columns.outputs, conv.columns.kernel, conv.columns.front) == (
        1,
        1,
        1,
        0,
    )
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
    return _lower(net, conv, Widening(across, 1, 1), ways[costs.index(min(costs))], is_column)


def _lower(net: Netlist, conv: Conv, rows: Widening, columns: Widening, is_column: bool) -> Wire:
    kernel, batch = conv.kernel.swapaxes(1, 2) if is_column else conv.kernel, conv.x.shape[0]
    filters, height, width, channels = kernel.shape
    shifted = np.zeros(
        (columns.outputs, filters, height, columns.taps * columns.inputs, channels), np.float32
    )
    for output in range(columns.outputs):
        shifted[output, :, :, output * columns.axis.stride :][:, :, :width] = kernel
    wide = shifted.reshape(-1, height, columns.taps, columns.inputs * channels)

    x = net.reshape(conv.x, batch, rows.axis.inputs, columns.axis.inputs, channels)
    x = net.padded(x, (0, 0), rows.padding, columns.padding, (0, 0))
    tall, long = x.shape[1] or 0, (x.shape[2] or 0) // columns.inputs
    x = net.reshape(x, batch, tall, long, columns.inputs * channels)
    tall, long = (tall - height) // rows.stride + 1, (long - columns.taps) // columns.stride + 1
    y = net.add(
        "CONV_2D",
        [x, net.constant(wide), net.constant(np.tile(conv.bias, columns.outputs))],
        (batch, tall, long, len(wide)),
        padding=VALID,
        strideH=rows.stride,
        strideW=columns.stride,
        fusedActivationFunction=conv.node.option("fusedActivationFunction"),
    )
    y = net.reshape(y, batch, tall, long * columns.outputs, filters)
    y = net.cropped(y, (batch, rows.axis.outputs, columns.axis.outputs, filters))
    return net.reshape(y, *conv.node.output.shape)
