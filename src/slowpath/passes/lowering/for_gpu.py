"""The passes that bring refused ops onto the GPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from slowpath.formats.model import Model
from slowpath.graph.shapes import Sizes
from slowpath.graph.view import Graph
from slowpath.measure.verify.outputs import EXACT
from slowpath.passes.base import Pass
from slowpath.passes.gpu.placement import Placement

Place = Callable[[Graph, Model], Placement]  # by the accelerator's word, or else by the table's


def lower_for_gpu(graph: Graph, place: Place) -> Pass:
    """Its `ops` are those that it has a form for."""
    return Pass("lower-for-gpu", EXACT, lambda model, context: None)


def fixed_shapes(graph: Graph, shapes: Mapping[str, Sizes]) -> Pass:
    """`shapes` are the inputs', by name. It has no `ops` if there is nothing to fix."""
    return Pass("fixed-shapes", EXACT, lambda model, context: None)
