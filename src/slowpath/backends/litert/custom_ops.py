"""What can be known of a custom op without its kernel."""

from __future__ import annotations

from flatbuffers import flexbuffers

from slowpath.graph.view import Op


def custom_number(op: Op, name: str) -> float | None:
    """None unless the op's options are a flexbuffer map that has it."""
    try:
        return float(flexbuffers.GetRoot(bytes(op.stored.customOptions)).AsMap[name].AsFloat)
    except Exception:  # a damaged flexbuffer raises errors of many types
        return None
