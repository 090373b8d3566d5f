"""What makes LiteRT's GPU accelerator reject a whole file."""

from __future__ import annotations

from dataclasses import dataclass

from slowpath.graph.view import Graph, Op


@dataclass(frozen=True)
class Rejection:
    """`reason` ends the words 'it rejects the whole file, as'."""

    reason: str
    ops: tuple[Op, ...] = ()  # those that cause it
    is_about_shapes: bool = False  # so fixed shapes may cure it


def rejection(graph: Graph) -> Rejection | None:
    ops = tuple(op for op in graph.ops if op.type == "WHILE")
    return Rejection("some sizes are known only at run time", ops, True) if ops else None
