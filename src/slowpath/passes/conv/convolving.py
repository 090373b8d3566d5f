"""What the rewrites that put one convolution in place of several ops share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from slowpath.graph.builder import Builder, Lowering, Sliding, Value
from slowpath.graph.view import HALF_TYPES, Convolution, Op, Pair, Shape
from slowpath.measure.verify.outputs import EXACT
from slowpath.passes.pattern import op_pass
from slowpath.results.errors import Reason, Refusal

Match = TypeVar("Match")


class Matches(Generic[Match]):
    """The regions that a rewrite found in one graph, with what it knows of each."""

    def __init__(
        self,
        name: str,
        found: dict[Op, Match],
        forms: Callable[[Match], Sequence[Lowering]],
        is_sure: Callable[[Match], bool] = lambda match: False,
    ) -> None:
        self.found, self._forms = found, forms
        self.rewrite = op_pass(
            name, EXACT, tuple(found), lambda op: forms(found[op]), is_sure=lambda op: is_sure(found[op])
        )

    def refusal(self, op: Op) -> str | None:
        try:
            self._forms(self.found[op])
        except Refusal as refusal:
            return refusal.message
        return None


def refuse_16_bits(op: Op) -> None:
    if op.dtype in HALF_TYPES:
        raise Refusal(
            Reason.PRECISION, "It computes in 16 bits, where another order of sums gives another result."
        )


def is_dynamic_range(conv: Convolution) -> bool:
    return conv.filter.quantization is not None and conv.data.dtype == "float32"


def output_size(size: int | None, taps: int, stride: int, dilation: int, padding: str) -> int | None:
    reach = 0 if padding == "SAME" else (taps - 1) * dilation
    return None if size is None else (size - reach - 1) // stride + 1


def added(first: Iterable[Pair], second: Iterable[Pair]) -> list[Pair]:
    return [(a + c, b + d) for (a, b), (c, d) in zip(first, second, strict=True)]


def padded_for(
    build: Builder, x: Value, pads: Sequence[Pair], taps: Pair, how: Sliding
) -> tuple[Value, Sliding]:
    """Adds `pads` zeros to the height and the width, unless SAME padding does just that."""
    reach = [(size - 1) * rate for size, rate in zip(taps, how.dilations, strict=True)]
    if (how.padding, how.strides, list(pads)) == (
        "VALID",
        (1, 1),
        [(far // 2, far - far // 2) for far in reach],
    ):
        return x, replace(how, padding="SAME")
    return build.pad(x, [(0, 0), *pads, (0, 0)]), how


def output_shape(x: Value, taps: Pair, how: Sliding, channels: int) -> Shape:
    along = zip(x.shape[1:3], taps, how.strides, how.dilations, strict=True)
    return (x.shape[0], *(output_size(*each, how.padding) for each in along), channels)
