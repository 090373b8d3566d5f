"""The axes of a tensor whose sizes stay as they are, however a caller resizes the model's inputs."""

from __future__ import annotations

from collections.abc import Iterable

from slowpath.graph.dimensions import Dimensions
from slowpath.graph.mutable import MutableGraph
from slowpath.graph.resizing import upstream
from slowpath.graph.view import Capabilities, Graph, Tensor


def fixed_axes(tensor: Tensor) -> set[int]:
    ops = upstream([tensor.producer] if tensor.producer and tensor.producer.ref is not None else [])
    dims = Dimensions(Graph("", {}, {}, ops, capabilities=Capabilities(resizable=True))).of(tensor)
    return {
        axis
        for axis, (dim, size) in enumerate(zip(dims or (), tensor.shape or (), strict=False))
        if dim == size
    }


def hold(graph: MutableGraph, tensor: Tensor, axes: Iterable[int]) -> None:
    """Other sizes along these axes give an error. Those that cannot change need no check."""
    x, loose = graph.read(tensor), set(axes) - fixed_axes(tensor)
    if loose:
        graph.hold_sizes(x.with_shape(tuple(n if at in loose else None for at, n in enumerate(x.shape))), -1)
