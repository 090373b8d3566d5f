"""Arithmetic on sizes, done here when they are known and by the graph when they are free."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from slowpath.graph.builder import Builder, Value

OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.floordiv,
    "subtract_to_zero": lambda left, right: max(left - right, 0),
}


@dataclass(frozen=True)
class Size:
    """The ops that compute a free size are only built if `item` is asked for."""

    build: Builder
    known: int | None
    compute: Callable[[], Value] | None = None

    @property
    def item(self) -> int | Value:
        if self.known is not None:
            return self.known
        assert self.compute is not None
        return self.compute()

    def _with(self, operation: str, other: Size | int) -> Size:
        right = other if isinstance(other, Size) else Size(self.build, other)
        if self.known is not None and right.known is not None:
            return Size(self.build, OPERATIONS[operation](self.known, right.known))
        if (
            right.known == (1 if operation in ("multiply", "divide") else 0)
            and operation != "subtract_to_zero"
        ):
            return self

        def compute() -> Value:
            first, second = (self.build.sizes([each.item]) for each in (self, right))
            return self.build.arithmetic(operation, first, second)

        return Size(self.build, None, cache(compute))

    def __add__(self, other: Size | int) -> Size:
        return self._with("add", other)

    def __sub__(self, other: Size | int) -> Size:
        return self._with("subtract", other)

    def __mul__(self, other: Size | int) -> Size:
        return self._with("multiply", other)

    def __floordiv__(self, other: int) -> Size:
        """Of a size that is not negative."""
        return self._with("divide", other)

    def beyond(self, other: Size | int) -> Size:
        """By how much this is the larger, or 0."""
        return self._with("subtract_to_zero", other)


def items_of(build: Builder, known: Sequence[int | None], vector: Callable[[], Value]) -> list[Size]:
    once = cache(vector)

    def item(position: int) -> Value:
        return build.item_of(once(), position)

    return [Size(build, size, cache(partial(item, at))) for at, size in enumerate(known)]


def sizes_of(build: Builder, x: Value) -> list[Size]:
    return items_of(build, x.shape, partial(build.shape_of, x))


def reshaped(build: Builder, x: Value, sizes: Sequence[Size | int]) -> Value:
    shape = tuple(size if isinstance(size, int) else size.known for size in sizes)
    if shape.count(None) <= 1:
        return x if shape == x.shape else build.reshape(x, shape)
    return build.reshape(
        x, shape, build.sizes([size if isinstance(size, int) else size.item for size in sizes])
    )
