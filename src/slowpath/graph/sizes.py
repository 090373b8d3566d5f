"""Arithmetic on sizes, done here when they are known and by the graph when they are dynamic."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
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
    """The ops that compute a dynamic dimension are only built if `item` is asked for.

    One that the file declares as fixed, and that a caller may change all the same, has a `usual` value.
    """

    graph: MutableGraph
    known: int | None
    compute: Callable[[], Value] | None = None
    usual: int | None = None

    @property
    def declared(self) -> int | None:
        return self.usual if self.known is None else self.known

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

        usual = None
        if self.declared is not None and right.declared is not None:
            usual = OPERATIONS[operation](self.declared, right.declared)
        return Size(self.graph, None, cache(compute), usual)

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


def resizable_sizes_of(graph: MutableGraph, x: Value, axes: Container[int] = ()) -> list[Size]:
    """Those along `axes` are read at run time, and so is the batch wherever callers can change it."""

    def is_open(axis: int) -> bool:
        return axis in axes or (axis == 0 and graph.capabilities.resizable)

    sizes = enumerate(sizes_of(graph, x))
    return [replace(size, known=None, usual=size.known) if is_open(at) else size for at, size in sizes]


def by_remainder(graph: MutableGraph, x: Value, axis: int, divisor: int) -> Callable[[Sequence[int]], Value]:
    """Looks up item `(size - 1) % divisor` of a table, for the size of `x` along `axis`.

    The remainder is counted by slicing, for the reason that `reshaped` gives.
    """
    every = range(len(x.shape))

    def length(begin: int | Value, step: int) -> Value:
        bounds = {at: (begin, None, step) if at == axis else (0, 1, 1) for at in every}
        line = graph.window(x, bounds, tuple(None if at == axis else 1 for at in every))
        return graph.item_of(graph.shape_of(line), axis)

    last_group = cache(lambda: length(graph.arithmetic("mul", length(divisor, divisor), [divisor]), 1))
    return lambda table: graph.emit("gather", [graph.integers([0, *table]), last_group()], (1,), axis=0)


def reshaped(
    graph: MutableGraph, x: Value, sizes: Sequence[Size | int], inferred: int | None = None
) -> Value:
    """The size at `inferred` is left to the reshape, which spares the graph its arithmetic.

    LiteRT 2.15 gives up XNNPACK for the whole model once a shape depends on a sum or a quotient.
    """
    items = [Size(graph, size) if isinstance(size, int) else size for size in sizes]
    shape, known = tuple(size.declared for size in items), [size.known for size in items]
    if known.count(None) <= 1:
        vector = [-1 if size is None else size for size in known]
        return (
            x if shape == x.shape and tuple(known) == shape else graph.reshape(x, shape, graph.sizes(vector))
        )
    inferred = inferred if graph.capabilities.resizable else None
    return graph.reshape(
        x, shape, graph.sizes([-1 if at == inferred else size.item for at, size in enumerate(items)])
    )
