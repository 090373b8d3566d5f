"""Which op types make up the gap between two runs of a model."""

from __future__ import annotations

from collections import defaultdict

from slowpath.results.comparison import Blame
from slowpath.results.measurements import Profile

OUTSIDE_OPS = "(outside any op)"
SMALLEST_SHARE = 0.01
# The same work under another name. All else is matched by spelling, ignoring case and underscores.
FAMILIES = {
    "depthwiseconv2dnative": "depthwiseconv2d",
    "conv2dbackpropinput": "transposeconv",
    **dict.fromkeys(["fullyconnected", "batchmatmul", "batchmatmulv2", "batchmatmulv3", "einsum"], "matmul"),
    **dict.fromkeys(["addv2", "biasadd"], "add"),
    "avgpool": "averagepool2d",
    "maxpool": "maxpool2d",
    "concatv2": "concatenation",
    "sigmoid": "logistic",
    "realdiv": "div",
    **dict.fromkeys(["gatherv2", "resourcegather"], "gather"),
}


def family(op_type: str) -> str:
    spelling = op_type.lower().replace("_", "")
    return FAMILIES.get(spelling, spelling)


def blame(slower: Profile, slower_ms: float, faster: Profile, faster_ms: float) -> tuple[Blame, ...]:
    """Shares are of all the time that was lost, so a type that gained hides no other's loss.

    Each op's share of its profiled run is scaled to the side's timed call, which is the better measurement.
    """
    slow, fast = _by_family(slower, slower_ms), _by_family(faster, faster_ms)
    before = {op.name: op.share * faster_ms for op in faster.ops}
    gaps = {key: ms - fast[key] for key, ms in slow.items() if ms > fast[key]}
    rows = []
    for key, gap in sorted(gaps.items(), key=lambda item: -item[1]):
        ops = [op for op in slower.ops if family(op.type) == key]
        kind = ops[0].type if ops else OUTSIDE_OPS
        ops.sort(key=lambda op: before.get(op.name, 0) - op.share * slower_ms)
        rows.append(Blame(kind, gap / sum(gaps.values()), slow[key], fast[key], tuple(op.name for op in ops)))
    return tuple(row for row in rows if row.share >= SMALLEST_SHARE)


def _by_family(profile: Profile, call_ms: float) -> dict[str, float]:
    times: dict[str, float] = defaultdict(float)
    for op in profile.ops:
        times[family(op.type)] += op.share * call_ms
    times[OUTSIDE_OPS] = max(0.0, call_ms - sum(times.values()))
    return times
