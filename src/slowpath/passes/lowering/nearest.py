"""RESIZE_NEAREST_NEIGHBOR, whose own kernel works out a position and copies for every output pixel."""

from __future__ import annotations

from functools import partial

import numpy as np

from slowpath.graph.layout.op_types import ELEMENTWISE, PADS
from slowpath.graph.mutable import Lowering, MutableGraph, Value
from slowpath.graph.view import Op, Tensor, downstream
from slowpath.passes.lowering.copying import SHORT_RUN, joined, moving, run_of
from slowpath.passes.lowering.fixed_axes import fixed_axes, hold

WIDEST_PIXEL = 128  # bytes; past this the kernel's time is that of the copies
HEIGHT_AND_WIDTH = {1, 2}


@moving("resize_nearest_neighbor")
def nearest_neighbour(op: Op) -> list[Lowering]:
    x, wanted = op.inputs[0], op.inputs[-1].integers or []
    sizes = [size for size in (x.shape or ())[1:3] if size]
    if not (len(x.shape or ()) == 4 and len(sizes) == len(wanted) == 2 and min(wanted) > 0):
        return []
    fixed = fixed_axes(x)
    if not (fixed >= HEIGHT_AND_WIDTH or _meets_a_skip(op)):
        return []  # it brings any image to one size, which no other op does
    rows, columns = map(partial(_sources, op), sizes, wanted)
    if rows is None or columns is None:
        return []
    pairs = list(zip(sizes, (rows, columns), strict=True))
    factors = [
        len(each) // size for size, each in pairs if each == sorted([*range(size)] * (len(each) // size))
    ]
    if factors == [1, 1]:
        return [partial(_gathered, op, rows, columns)]
    if run_of(x, 2) > WIDEST_PIXEL or wanted[0] < 1.5 * sizes[0]:  # the gain is in copying whole rows
        return []
    forms: list[Lowering] = [partial(_gathered, op, rows, columns)]
    if len(factors) == 2 and 3 in fixed:
        forms += [partial(_repeated, op, factors)] * (run_of(x, 2) <= SHORT_RUN // 2)
        forms.append(partial(_concatenated, op, factors))
    return forms


def _sources(op: Op, inputs: int, outputs: int) -> list[int] | None:
    """The input position of each output. None if the runtime's kernels differ on one."""
    corners, centres = (bool(op.options.get(name)) for name in ("align_corners", "half_pixel_centers"))
    edge, at = int(corners and outputs > 1), np.arange(outputs)
    scale = np.float32(inputs - edge) / np.float32(outputs - edge)
    places = ((at + 0.5 * centres).astype(np.float32) * scale).astype(np.float64)
    sources = np.minimum(np.floor(places + 0.5 * corners), inputs - 1).astype(int)
    # Without those options, the 8-bit kernel counts in fixed point.
    in_fixed_point = np.minimum(at * ((inputs << 16) // outputs + 1) >> 16, inputs - 1)
    is_agreed = corners or centres or op.dtype == "float32" or np.array_equal(sources, in_fixed_point)
    return sources.tolist() if is_agreed else None


def _meets_a_skip(op: Op) -> bool:
    """Whether its output is joined with a map that follows the image's size, so that no other size runs."""
    size = (op.output.shape or ())[1:3]

    def has_the_size(tensor: Tensor) -> bool:
        return len(tensor.shape or ()) == 4 and (tensor.shape or ())[1:3] == size

    def keeps_it(reader: Op, _: Tensor) -> bool:
        return reader.type in PADS or any(map(has_the_size, reader.outputs))

    reached = set(downstream([op.output], keeps_it))
    return any(
        has_the_size(other) and other not in reached and not fixed_axes(other) & HEIGHT_AND_WIDTH
        for tensor in reached
        for reader in tensor.consumers
        if reader.type in (*ELEMENTWISE, "CONCATENATION") and has_the_size(reader.output)
        for other in reader.inputs
    )


def _gathered(op: Op, rows: list[int], columns: list[int], graph: MutableGraph) -> Value:
    hold(graph, op.inputs[0], HEIGHT_AND_WIDTH)
    x = graph.read(op.inputs[0])
    for axis, sources in ((2, columns), (1, rows)):
        x = x if sources == [*range(x.shape[axis] or 0)] else graph.take(x, sources, axis)
    return x


def _concatenated(op: Op, factors: list[int], graph: MutableGraph) -> Value:
    """Each pixel is joined to itself, and then each row. OpenGL has neither GATHER nor TRANSPOSE."""
    hold(graph, op.inputs[0], HEIGHT_AND_WIDTH)
    x, (down, across) = graph.read(op.inputs[0]), factors
    rows = joined(graph, [joined(graph, [x] * across, 3)] * down, 2)
    return graph.reshape_batch(
        rows, x.shape[0], (x.shape[1] or 0) * down, (x.shape[2] or 0) * across, x.shape[3]
    )


def _repeated(op: Op, factors: list[int], graph: MutableGraph) -> Value:
    """A transpose interleaves copies of the image, and then each row is joined to itself."""
    hold(graph, op.inputs[0], HEIGHT_AND_WIDTH)
    x, (down, across) = graph.read(op.inputs[0]), factors
    batch, height, width, channels = (size or 0 for size in x.shape)

    def reshaped(y: Value, *shape: int) -> Value:
        sizes = graph.integers([-1 if size <= 0 else size for size in shape])
        return graph.reshape(y, tuple(abs(size) or None for size in shape), sizes)

    pixels = reshaped(x, 1, -batch * height * width, channels)
    wide = graph.transpose(joined(graph, [pixels] * across, 0), (1, 0, 2))
    rows = joined(graph, [reshaped(wide, -batch * height, width * across * channels)] * down, 1)
    return reshaped(rows, -batch, height * down, width * across, channels)
