"""Which ops of a .tflite leave the range of float16, in which a GPU computes.

The accelerator keeps the sums of MEAN, SUM and AVERAGE_POOL_2D in float32, so only their outputs count.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import log

from slowpath.graph.view import Kind, Op, Tensor
from slowpath.measure.loaded import LoadedModel
from slowpath.passes.gpu.placement import Placement, predicted
from slowpath.passes.precision.infinities import Infinity, infinities_in, is_harmless
from slowpath.passes.precision.magnitudes import SMALLEST, Survey, survey_of

ROUNDS_TO_ZERO = SMALLEST / 2


@dataclass(frozen=True)
class Overflow:
    """`peak` is the size that float16 cannot hold. It is tiny where the op divides by what rounds to zero."""

    op: Op
    peak: float
    what: str
    tensor: Tensor | None = None  # the input or output that holds it


def find_overflows(loaded: LoadedModel, placement: Placement | None = None) -> list[Overflow]:
    """In the order that the ops run. Those that stay on the CPU compute in float32, and are left out."""
    survey = survey_of(loaded)
    return overflows_in(computed_on_gpu(loaded, placement), survey) if survey else []


def computed_on_gpu(loaded: LoadedModel, placement: Placement | None) -> list[Op]:
    ops = (placement or predicted(loaded.graph)).on_gpu
    return [op for op in ops if op.outputs and not (op.kind is Kind.CAST and op.output.is_constant)]


def overflows_in(ops: list[Op], survey: Survey) -> list[Overflow]:
    """One for each op that has any."""
    written = {each for op in ops for each in op.outputs}
    found = (next(_overflows(op, written, survey), None) for op in ops)
    return [each for each in found if each]


def divisor_of(op: Op) -> Tensor | None:
    """The input that must not be zero."""
    if op.operation == "pow" and (exponents := op.inputs[1].values) is not None and (exponents < 0).any():
        return op.inputs[0]
    return op.inputs[-1] if op.operation in ("div", "rsqrt", "log") else None


def under_the_root(divisor: Tensor) -> Tensor:
    """A root is in range long after its input is not."""
    root = divisor.made_by("sqrt")
    return root.inputs[0] if root else divisor


def _overflows(op: Op, written: set[Tensor], survey: Survey) -> Iterator[Overflow]:
    for tensor in (each for each in op.inputs if each not in written):
        seen = survey.of(tensor)
        if seen and not is_harmless(infinities_in(tensor, survey), survey, reader=op):
            subject = "a stored constant is" if tensor.is_constant else "its input reaches"
            extreme = max(seen.low, seen.high, key=abs)
            yield Overflow(op, seen.peak, f"{subject} {extreme:.3g}", tensor)
    if vanishing := _vanishing(op, written, survey):
        yield vanishing
    for tensor in op.outputs:
        if (seen := survey.of(tensor)) and not is_harmless(infinities_in(tensor, survey), survey):
            extreme = max(seen.low, seen.high, key=abs)
            yield Overflow(op, seen.peak, f"its output reaches {extreme:.3g}", tensor)


def _vanishing(op: Op, written: set[Tensor], survey: Survey) -> Overflow | None:
    if (divisor := divisor_of(op)) is None or divisor.quantization:
        return None
    tensor = under_the_root(divisor) if divisor in written else divisor
    seen = survey.of(tensor)
    if seen is None or seen.least > ROUNDS_TO_ZERO:
        return None
    if op.operation == "log" and is_harmless([Infinity(op.output, -1, -log(ROUNDS_TO_ZERO))], survey):
        return None
    role = "divisor" if op.operation == "div" else "input"
    subject = f"its {role}" if tensor is divisor else f"the square of its {role}"
    return Overflow(op, seen.least, f"{subject} falls to {seen.least:.3g}, which rounds to zero", tensor)
