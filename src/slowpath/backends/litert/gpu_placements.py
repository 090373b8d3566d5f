"""Where each of LiteRT's GPU delegates would run a graph's ops, from the tables alone."""

from __future__ import annotations

from slowpath.graph.view import Graph
from slowpath.passes.gpu.older import older_limits
from slowpath.passes.gpu.placement import Placement, predicted
from slowpath.passes.gpu.whole_file import Rejection

OLDER_APIS = ("OpenCL", "OpenGL")


def gpu_placements(graph: Graph) -> dict[str, Placement]:
    current, limits = predicted(graph), older_limits(graph)
    found = {"the GPU delegate": current}
    for api in OLDER_APIS:
        own = [each for each in limits if api in each.apis]
        refused = {op: each.reason for each in own if not each.fails_whole for op in each.ops}
        fatal = (Rejection(each.reason, each.ops) for each in own if each.fails_whole)
        older = Placement(graph, {**refused, **current.refused}, current.rejection or next(fatal, None))
        found[f"the older GPU delegate on {api}"] = older if own else current
    return found
