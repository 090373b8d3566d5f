"""The arithmetic of a convolution in tiles, along one axis at a time.

A tile of `outputs` results of a filter with `taps` taps is A @ ((G @ filter) * (B @ inputs)). Evaluating
polynomials at as many points as there are inputs (Toom-Cook, or Winograd) needs about one product an input,
where the plain sum needs `outputs * taps`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from slowpath.graph.view import Array

# Past these, real points magnify rounding errors, so longer tiles take roots of unity.
REAL_POINTS = (0, 1, -1, 0.5, -2)


@dataclass(frozen=True)
class Axis:
    """Output i reads the inputs from i * stride - front on. Taps before `first` only ever meet padding."""

    inputs: int
    outputs: int
    kernel: int
    stride: int
    front: int
    first: int = 0

    def trimmed(self) -> Axis:
        first = min(max(0, self.front - self.stride * (self.outputs - 1)), self.kernel - 1)
        last = max(first + 1, min(self.kernel, self.inputs + self.front))
        return replace(self, kernel=last - first, front=self.front - first, first=first)

    @property
    def taps(self) -> int:
        """With a stride, neighbouring inputs count as more channels of a shorter filter."""
        return -(-self.kernel // self.stride)


@dataclass(frozen=True)
class Tiling:
    """A filter that is longer than `taps` is cut into pieces, which also count as channels."""

    axis: Axis
    outputs: int
    taps: int

    @property
    def inputs(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def tiles(self) -> int:
        return -(-self.axis.outputs // self.outputs)

    @property
    def pieces(self) -> int:
        return -(-self.axis.taps // self.taps) * self.axis.stride

    @property
    def products(self) -> int:
        return self.taps if self.outputs == 1 else len(_evaluations(self.inputs, 1))

    def read_inputs(self) -> Array:
        """By place in the tile, tile and piece: the input's position, or -1 for padding."""
        starts = np.arange(self.inputs)[:, None] + np.arange(self.tiles) * self.outputs
        positions = self._spread(starts) - self.axis.front
        return np.where((positions >= 0) & (positions < self.axis.inputs), positions, -1)

    def read_taps(self) -> Array:
        """By tap and piece: the stored tap, or -1 for a zero."""
        positions = self._spread(np.arange(self.taps))
        return np.where(positions < self.axis.kernel, positions + self.axis.first, -1)

    def _spread(self, places: Array) -> Array:
        piece, phase = np.divmod(np.arange(self.pieces), self.axis.stride)
        return np.asarray((places[..., None] + piece * self.taps) * self.axis.stride + phase)


@cache
def transforms(outputs: int, taps: int) -> tuple[Array, Array, Array]:
    """A, G and B. For one output they spell the plain sum."""
    if outputs == 1:
        return np.ones((1, taps)), np.eye(taps), np.eye(taps)
    inputs = outputs + taps - 1
    of_outputs, of_taps = _evaluations(inputs, outputs), _evaluations(inputs, taps)
    pairs = (of_outputs[:, :, None] * of_taps[:, None, :]).reshape(len(of_taps), -1)
    reads = np.eye(inputs)[np.add.outer(np.arange(outputs), np.arange(taps)).ravel()]
    of_inputs = np.linalg.lstsq(pairs.T, reads)[0]
    return _cleaned(of_outputs.T), _cleaned(of_taps), _cleaned(of_inputs)


@cache
def _evaluations(points: int, terms: int) -> Array:
    """Rows that evaluate a polynomial. A pair of complex points takes three real products."""
    powers = np.arange(terms)
    rows = [powers == terms - 1]  # at infinity
    if points - 1 <= len(REAL_POINTS):
        return np.array(rows + [float(point) ** powers for point in REAL_POINTS[: points - 1]])
    rows.append(powers == 0)
    order = points - 2
    for turn in range(order // 2 + 1):
        angles = 2 * np.pi * turn * powers / order
        shifts = [0] if 2 * turn % order == 0 else [0, np.pi / 3, 2 * np.pi / 3]
        rows += [np.cos(angles + shift) for shift in shifts]
    return np.array(rows)


def _cleaned(matrix: Array) -> Array:
    return np.where(np.abs(matrix) < 1e-11, 0, matrix)
