"""What the older GPU delegate, on OpenCL or OpenGL, refuses beyond that. These are read from its source."""

from __future__ import annotations

from dataclasses import dataclass

from slowpath.graph.view import Graph, Op


@dataclass(frozen=True)
class Limit:
    """`apis` are OpenCL, OpenGL or both. With `fails_whole`, no op at all runs on the GPU."""

    apis: tuple[str, ...]
    ops: tuple[Op, ...]
    reason: str
    fails_whole: bool = False


def older_limits(graph: Graph) -> list[Limit]:
    made = (op for op in graph.ops for each in op.outputs if not each.is_constant and each.stored_shape)
    batches = {op: (op.output.stored_shape or (1,))[0] for op in made}
    odd = tuple(op for op, batch in batches.items() if batch != next(iter(batches.values())))
    return [Limit(("OpenGL",), odd, "it needs one batch size throughout", True)] if odd else []
