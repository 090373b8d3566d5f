"""Which ops compute in 16 bits."""

from __future__ import annotations

from slowpath.graph.view import HALF_TYPES, Graph, Kind, Op

ONLY_MOVE_DATA = (Kind.CAST, Kind.MOVE, Kind.GATHER, Kind.SHAPE, Kind.STACK, Kind.CONSTANT, Kind.CONTROL)


def half_ops(graph: Graph) -> list[Op]:
    return [op for op in graph.ops if op.dtype in HALF_TYPES and op.kind not in ONLY_MOVE_DATA]
