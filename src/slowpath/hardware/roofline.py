"""Whether a faster kind of arithmetic can shorten an op on a GPU, judged from the card's peaks.

An op takes a launch, plus the longer of its arithmetic and its memory traffic. That is a bound and not a
time, so only ratios and shares of it are ever reported.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from math import ceil, prod

from slowpath.graph.cost import cost_of, is_depthwise, widths_of
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import HALF_TYPES, Op
from slowpath.results.prediction import Amp, HeavyOp, Peaks, Tf32Obstacle

LAUNCH_SECONDS = 5e-6  # the order of a kernel launch, assumed for every card
WORTHWHILE = 1.1
CAST_BYTES = 4 + 2
TF32_MULTIPLE, HALF_MULTIPLE = 4, 8


def describe_op(op: Op, shapes: Shapes, peaks: Peaks | None, has_tf32: bool) -> HeavyOp:
    cost = cost_of(op, shapes)
    row = HeavyOp(op.name, op.type, op.dtype, widths=widths_of(op, shapes))
    row = replace(row, flops=cost.flops, bytes=cost.bytes) if cost else row
    if not has_tf32:
        return replace(row, tf32_helps=False, tf32_obstacle="device")
    if op.dtype != "float32":
        return replace(row, tf32_helps=False, tf32_obstacle="type")
    if is_depthwise(op, shapes):
        return replace(row, tf32_helps=False, tf32_obstacle="depthwise")
    obstacle = tf32_obstacle(row, peaks)
    helps = None if obstacle == "unknown" else obstacle is None
    return replace(row, tf32_applies=True, tf32_helps=helps, tf32_obstacle=obstacle)


def tf32_obstacle(op: HeavyOp, peaks: Peaks | None) -> Tf32Obstacle | None:
    """What keeps TF32 from helping an op that may use it. The op's own shape comes before the card."""
    if not (peaks and peaks.tf32_tflops):
        return "unknown"
    is_same_peak = peaks.tf32_tflops < WORTHWHILE * peaks.float32_tflops
    if not (op.flops and op.bytes):
        return "same-peak" if is_same_peak else "unknown"
    if seconds(op, peaks) < 2 * LAUNCH_SECONDS:
        return "too-small"
    if _ratio(op, peaks, float("inf")) < WORTHWHILE:
        return "memory-bound"
    if is_same_peak:
        return "same-peak"
    return "few-channels" if _ratio(op, peaks, _tf32_rate(op, peaks)) < WORTHWHILE else None


def balance(peaks: Peaks) -> float:
    """The FLOPs a byte from which float32 arithmetic, and not memory, is the limit."""
    return peaks.float32_tflops * 1e3 / peaks.gbytes_per_second


def seconds(op: HeavyOp, peaks: Peaks, tflops: float | None = None, of_bytes: float = 1.0) -> float:
    """At the rate of the op's own type, unless `tflops` gives another."""
    own = peaks.float16_tflops if op.dtype in HALF_TYPES else peaks.float32_tflops
    arithmetic = (op.flops or 0) / ((tflops or own) * 1e12)
    return LAUNCH_SECONDS + max(arithmetic, of_bytes * (op.bytes or 0) / (peaks.gbytes_per_second * 1e9))


def tf32_gain(ops: Iterable[HeavyOp], peaks: Peaks) -> float:
    """The ops' time with TF32 off over that with it on."""
    pairs = [(seconds(op, peaks), _seconds_by_default(op, peaks)) for op in ops]
    return sum(off for off, _ in pairs) / sum(on for _, on in pairs)


def float16_gain(ops: Iterable[HeavyOp], amp: Amp, peaks: Peaks) -> float:
    """The ops' time as they are, TF32 included, over that in float16 with the casts."""
    converted, before = set(amp.converted), 0.0
    after = amp.casts * LAUNCH_SECONDS + CAST_BYTES * (amp.cast_items or 0) / (peaks.gbytes_per_second * 1e9)
    for op in ops:
        now = _seconds_by_default(op, peaks)
        rate = max(peaks.float32_tflops, peaks.float16_tflops * _filled(op, HALF_MULTIPLE))
        before += now
        after += seconds(op, peaks, rate, of_bytes=0.5) if op.name in converted else now
    return before / after


def _seconds_by_default(op: HeavyOp, peaks: Peaks) -> float:
    return seconds(op, peaks, _tf32_rate(op, peaks) if op.tf32_helps else None)


def _ratio(op: HeavyOp, peaks: Peaks, tflops: float) -> float:
    return seconds(op, peaks) / seconds(op, peaks, tflops)


def _tf32_rate(op: HeavyOp, peaks: Peaks) -> float:
    return (peaks.tf32_tflops or 0) * _filled(op, TF32_MULTIPLE)


def _filled(op: HeavyOp, multiple: int) -> float:
    """The part of the Tensor Cores' work that is not padding."""
    return prod(width / (ceil(width / multiple) * multiple) for width in op.widths or () if width)
