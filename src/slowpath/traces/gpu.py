"""A GPU's kernels, mapped to the ops that launched them."""

from __future__ import annotations

from collections.abc import Sequence

from slowpath.graph.view import Graph
from slowpath.traces.events import Spent
from slowpath.traces.kernels import classify
from slowpath.traces.tensorflow import PLUMBING, attribute_events
from slowpath.traces.xplane import Launch, OpEvent


def attribute_launches(
    graph: Graph, launches: Sequence[Launch], on_host: Sequence[OpEvent], calls: int
) -> list[Spent]:
    """An op that launched kernels costs their time. Any other ran on the CPU, and costs its time there."""
    events = [_event_of(launch) for launch in launches]
    launched = {event.name for event in events}
    return attribute_events(graph, [*events, *(each for each in on_host if each.name not in launched)], calls)


def _event_of(launch: Launch) -> OpEvent:
    """A copy, or a kernel that no one op claims, stands under its own name."""
    if launch.origin and launch.origin[1] not in PLUMBING:
        return OpEvent(*launch.origin, launch.ms, launch.under_xla)
    return OpEvent(launch.kernel, f"GPU {classify(launch.kernel)[0]}", launch.ms, launch.under_xla)
