"""Arithmetic on sizes, done here when they are known and by the graph when they are dynamic."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from slowpath.graph.mutable import MutableGraph, Value

OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.floordiv,
    "sub_to_zero": lambda left, right: max(left - right, 0),
}


@dataclass(frozen=True)
class Size:
    """The ops that compute a dynamic dimension are only built if `item` is asked for."""

    graph: MutableGraph
    known: int | None
    compute: Callable[[], Value] | None = None

    @property
    def item(self) -> int | Value:
        if self.known is not None:
            return self.known
        assert self.compute is not None
        return self.compute()

    def _with(self, operation: str, other: Size | int) -> Size:
        right = other if isinstance(other, Size) else Size(self.graph, other)
        if self.known is not None and right.known is not None:
            return Size(self.graph, OPERATIONS[operation](self.known, right.known))
        if right.known == (1 if operation in ("mul", "div") else 0) and operation != "sub_to_zero":
            return self

        def compute() -> Value:
            first, second = (self.graph.sizes([each.item]) for each in (self, right))
            return self.graph.arithmetic(operation, first, second)

        return Size(self.graph, None, cache(compute))

    def __add__(self, other: Size | int) -> Size:
        return self._with("add", other)

    def __sub__(self, other: Size | int) -> Size:
        return self._with("sub", other)

    def __mul__(self, other: Size | int) -> Size:
        return self._with("mul", other)

    def __floordiv__(self, other: int) -> Size:
        """Of a size that is not negative."""
        return self._with("div", other)

    def beyond(self, other: Size | int) -> Size:
        """By how much this is the larger, or 0."""
        return self._with("sub_to_zero", other)


def items_of(graph: MutableGraph, known: Sequence[int | None], vector: Callable[[], Value]) -> list[Size]:
    once = cache(vector)

    def item(position: int) -> Value:
        return graph.item_of(once(), position)

    return [Size(graph, size, cache(partial(item, at))) for at, size in enumerate(known)]


def sizes_of(graph: MutableGraph, x: Value) -> list[Size]:
    return items_of(graph, x.shape, partial(graph.shape_of, x))


def reshaped(graph: MutableGraph, x: Value, sizes: Sequence[Size | int]) -> Value:
    shape = tuple(size if isinstance(size, int) else size.known for size in sizes)
    if shape.count(None) <= 1:
        return x if shape == x.shape else graph.reshape(x, shape)
    return graph.reshape(
        x, shape, graph.sizes([size if isinstance(size, int) else size.item for size in sizes])
    )
