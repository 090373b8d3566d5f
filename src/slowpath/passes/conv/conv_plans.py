"""The ways to run a convolution as batched matrix products, and a guess at what each costs.

Costs are counted in multiply-adds of XNNPACK's AVX2 kernel. They only shortlist: `tune` times the result.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from slowpath.passes.conv.convolving import LANES
from slowpath.passes.conv.winograd import Axis, Tiling

ROWS = 5  # of the block that the kernel computes at once, which is LANES wide
READ_WEIGHT = 12  # from main memory
MOVE_VALUE = 8
START_COPY = 200
START_OPS = 600_000
CACHED_VALUES = 2**20  # more than this, and moving them or reading them again costs more
LONGEST_TILE = 48
MOST_PRODUCTS = 72


@dataclass(frozen=True)
class Plan:
    """With `weights_first`, the weights are the left factor and the tiles fill the vector lanes.

    The kernel then reads each weight once, while it computes. On the right it waits for them first.
    """

    rows: Tiling
    columns: Tiling
    channels: int
    filters: int
    batch: int
    weights_first: bool

    def both(self, name: str) -> int:
        return int(getattr(self.rows, name) * getattr(self.columns, name))

    @property
    def depth(self) -> int:
        return self.both("pieces") * self.channels

    @property
    def cost(self) -> float:
        """For one item of the batch."""
        inputs, outputs, products, tiles = map(self.both, ("inputs", "outputs", "products", "tiles"))
        if self.weights_first:
            each = _product(self.filters, self.depth, tiles) + self.depth * self.filters * READ_WEIGHT / 4
            each += 2 * self._moves(tiles * self.depth)
        else:
            each = _with_weights(tiles, self.depth, self.filters)
        total = START_OPS + products * each + self._moves(inputs * tiles * self.depth, self.channels)
        total += self._moves(self.rows.axis.inputs * self.columns.axis.inputs * self.channels)
        if outputs > 1:
            total += self._transform(products, inputs, tiles * self.depth)
        if products > 1:
            total += self._transform(outputs, products, tiles * self.filters)
        return total + (4 if self.weights_first else 2) * self._moves(outputs * tiles * self.filters)

    def _transform(self, rows: int, depth: int, columns: int) -> float:
        return _product(rows, depth, columns) + self._moves(depth * columns) + self._moves(rows * columns) / 2

    def _moves(self, values: int, run: int = 256) -> float:
        """`run` values lie side by side."""
        return values * (MOVE_VALUE * (2 if values * self.batch > CACHED_VALUES else 1) + START_COPY / run)


def plain_cost(rows: Axis, columns: Axis, channels: int, filters: int, batch: int) -> float:
    """For one item of the batch."""
    depth = rows.kernel * columns.kernel * channels
    return _with_weights(batch * rows.outputs * columns.outputs, depth, filters) / batch


def plans(rows: Axis, columns: Axis, channels: int, filters: int, batch: int, tiled: bool) -> Iterator[Plan]:
    """`tiled` plans need fewer multiplications. The others only read the weights in a better order."""
    for pair in product(_tilings(rows.trimmed(), tiled), _tilings(columns.trimmed(), tiled)):
        if pair[0].products * pair[1].products <= MOST_PRODUCTS and tiled == any(t.outputs > 1 for t in pair):
            yield from (Plan(*pair, channels, filters, batch, first) for first in (False, True))


def _tilings(axis: Axis, tiled: bool) -> list[Tiling]:
    lengths = sorted({-(-axis.taps // pieces) for pieces in (1, 2, 3, 4, 8, 16, axis.taps)})
    if not tiled:
        return [Tiling(axis, 1, taps) for taps in lengths]
    return [Tiling(axis, 1, 1)] + [
        Tiling(axis, outputs, taps)
        for taps in lengths
        for outputs in range(2, min(2 * taps, axis.outputs, LONGEST_TILE - taps + 1) + 1)
        if taps > 1
    ]


def _product(rows: int, depth: int, columns: int) -> float:
    return -(-rows // ROWS) * ROWS * (depth + 4) * -(-columns // LANES) * LANES


def _with_weights(rows: int, depth: int, filters: int) -> float:
    again = 1.3 if depth * filters > CACHED_VALUES and ROWS < rows <= 2 * LANES else 1
    return again * _product(rows, depth, filters) + depth * filters * (READ_WEIGHT - ROWS)
