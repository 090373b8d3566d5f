"""Whether an infinity does harm. A mask's is lost in the softmax, and a GELU's cube in the tanh."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from slowpath.graph.view import Op, Tensor
from slowpath.passes.precision.magnitudes import LARGEST, Survey
from slowpath.passes.precision.scaling_laws import MOVES

SATURATED = 16.0  # exp(-16) is lost beside 1, in float16
NEGLIGIBLE = 1e-3  # of a tensor's peak, which is about float16's own rounding
# The directions in which an op levels off.
LEVELS_OFF = {"tanh": (1, -1), "logistic": (1, -1), "exp": (-1,), "elu": (-1,)}
# Each of their output's values is an input's, or a limit.
SELECTIONS = MOVES | {
    *("maximum", "minimum", "max_pool_2d", "reduce_max", "reduce_min", "quantize", "dequantize"),
    *("relu", "relu6", "relu_n1_to_1", "relu_0_to_1"),
}
COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}


class Infinity(NamedTuple):
    """Some values of a tensor are infinite with this sign, in place of sizes of at least `size`."""

    tensor: Tensor
    sign: int
    size: float = LARGEST


def infinities_in(tensor: Tensor, survey: Survey) -> list[Infinity]:
    seen = survey.of(tensor)
    return [Infinity(tensor, sign) for sign in (1, -1) if seen and seen.reach(sign) > LARGEST]


def is_harmless(infinities: Iterable[Infinity], survey: Survey, reader: Op | None = None) -> bool:
    """Whether every path from them ends in an op that gives the right answer anyway.

    With a `reader`, only the paths that start there.
    """
    pending = [(each, reader) for each in infinities]
    followed: dict[tuple[Tensor, int], float] = {}
    while pending:
        infinity, only = pending.pop()
        if infinity.size <= 0 or (infinity.tensor.is_output and not only):
            return False
        if followed.get(infinity[:2], float("inf")) <= infinity.size:
            continue
        followed[infinity[:2]] = infinity.size
        for op in [only] if only else infinity.tensor.consumers:
            if (further := _past(op, infinity, survey)) is None:
                return False
            pending += [(each, None) for each in further]
    return True


def _past(op: Op, infinity: Infinity, survey: Survey) -> list[Infinity] | None:
    """What is left of it in the op's outputs. None if they are wrong in any other way."""
    name, (tensor, sign, size) = op.operation, infinity
    if name == "shape" or (sign in LEVELS_OFF.get(name, ()) and size >= SATURATED):
        return []
    if name == "softmax":  # a row with nothing else in it gives NaN
        seen = survey.of(tensor)
        gap = (seen.row_high + size) * op.options.get("beta", 1) if seen else 0
        return [] if sign < 0 and gap >= SATURATED else None
    if name in SELECTIONS:
        return _reaching(op, sign, size, survey)
    others = [each for each in op.inputs if each is not tensor]
    other = survey.of(others[0]) if len(op.inputs) == 2 and len(others) == 1 else None
    if other is None or op.activation == "TANH":
        return None
    is_first = tensor is op.inputs[0]
    if name in COMPARISONS:
        return [] if other.reach(sign) < size else None
    if name == "add":
        return _reaching(op, sign, size - other.reach(-sign), survey)
    if name == "sub":
        return _reaching(op, sign if is_first else -sign, size - other.reach(sign), survey)
    if name == "div" and not is_first:  # as in x / (1 + exp(-x))
        result = survey.of(op.output)
        is_negligible = result and other.peak / size < NEGLIGIBLE * result.peak
        return [] if is_negligible and _is_exponential(tensor) else None
    if name in ("mul", "div") and (other.low > 0 or other.high < 0) and other.peak <= LARGEST:
        factor = other.least if name == "mul" else 1 / other.peak
        return _reaching(op, sign if other.low > 0 else -sign, size * factor, survey)
    return None


def _reaching(op: Op, sign: int, size: float, survey: Survey) -> list[Infinity] | None:
    """An output that never gets that far has dropped or clipped them."""
    results = {each: seen for each in op.outputs if (seen := survey.of(each))}
    if size <= 0 or len(results) < len(op.outputs):
        return None
    return [Infinity(each, sign, size) for each, seen in results.items() if seen.reach(sign) >= size * 0.999]


def _is_exponential(tensor: Tensor) -> bool:
    """Other reciprocals, such as a variance's, go on to multiply the very values that made them small."""
    op = tensor.made_by("add")
    return any(each.made_by("exp") for each in (op.inputs if op else [tensor]))
