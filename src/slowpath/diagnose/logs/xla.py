"""`slow-under-xla` on a CPU capture, which has no run without XLA to go by."""

from __future__ import annotations

from slowpath.results.findings import FINDING_SHARE, Finding
from slowpath.results.logs import exact_percent
from slowpath.rules.helpers.logged import layer_lines, ops_behind, row_names
from slowpath.rules.rule import Diagnosis, Evidence
from slowpath.rules.xla import slow_under_xla

DENSE_TYPES = ("Conv2D", "Conv3D", "MatMul", "BatchMatMul", "Einsum", "XLA convolution", "XLA dot")


def depthwise_under_xla(evidence: Evidence) -> Diagnosis:
    """Depthwise convolutions do a small part of the dense ops' work, so outlasting those is the sign."""
    profiled = evidence.profile.ops if evidence.profile else ()
    rows = [row for row in profiled if row.backend == "xla" and row.type.startswith("DepthwiseConv2d")]
    share = sum(row.share for row in rows)
    dense = sum(row.share for row in profiled if row.type.startswith(DENSE_TYPES))
    if share < FINDING_SHARE or not 0 < dense < share:
        return Diagnosis()
    ops = ops_behind(evidence, rows)
    message = (
        f"Under XLA, depthwise convolutions take {exact_percent(share)} of the time, and the dense ops "
        f"{exact_percent(dense)}. On a CPU they often run many times faster without XLA, which was not timed."
    )
    message = "\n".join([message, *layer_lines(evidence, ops)])
    fixable = any(op.compiled_in for op in ops)
    return Diagnosis([Finding(slow_under_xla.NAME, "log", row_names(rows), message, fixable, share)])
