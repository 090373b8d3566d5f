"""Why LiteRT's GPU accelerator refuses an op."""

from __future__ import annotations

from slowpath.graph.view import Op

NO_KERNEL = "the delegate has no kernel for this op"
_REFUSED = "GATHER_ND SHAPE EXPAND_DIMS SQUEEZE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND DENSIFY BROADCAST_TO FILL"


def refusal(op: Op) -> str | None:
    """From the file alone. None if the accelerator takes the op."""
    if op.custom or op.type in _REFUSED.split():
        return NO_KERNEL
    return "it drops an axis" if op.options.get("shrink_axis_mask") else None
