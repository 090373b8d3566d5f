"""How much a rewrite may add to a file, and how its constants are stored."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

import numpy as np

from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.view import Array, Op, Tensor

FREE_BYTES, FREE_SHARE = 2**14, 0.1
BYTES = {"float64": 8, "int64": 8, "float32": 4, "int32": 4, "float16": 2, "int16": 2}


def bytes_of(tensor: Tensor) -> int:
    return prod(tensor.fixed_shape or ()) * BYTES.get(tensor.dtype, 1)


def stored_bytes(ops: Iterable[Op]) -> int:
    return sum(map(bytes_of, {each for op in ops for each in op.inputs if each.read}))


def allowance(size: int) -> int:
    return int(FREE_BYTES + FREE_SHARE * size)


class Room:
    """What one pattern may still add to the constants of these ops."""

    def __init__(self, ops: Iterable[Op]) -> None:
        self.left = allowance(stored_bytes(ops))

    def take(self, size: int) -> bool:
        fits = size <= self.left
        self.left -= size * fits
        return fits


def compact(values: Array, was_half: bool) -> Array:
    """In float32, or in float16 again where that loses nothing."""
    single = values.astype(np.float32)
    with np.errstate(over="ignore"):
        return half if was_half and np.array_equal(half := single.astype(np.float16), single) else single


def unpacked(graph: MutableGraph, values: Array) -> Value:
    stored = graph.constant(values)
    return graph.emit("dequantize", [stored], like=stored.in_float()) if stored.dtype == "float16" else stored
