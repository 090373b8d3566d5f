"""A TensorFlow graph without its assertions, numeric checks and prints."""

from __future__ import annotations

from collections.abc import Sequence

from slowpath.graph.view import Op
from slowpath.measure.verify.outputs import EXACT
from slowpath.passes.base import Pass, graph_edit
from slowpath.passes.tensorflow.strip_debugging import strip_debugging
from slowpath.results.findings import Tradeoff

GIVES_UP = "the model no longer checks or prints its values"


def remove_debug_ops(ops: Sequence[Op]) -> Pass:
    make = graph_edit(
        lambda model, graph_def, _: strip_debugging(graph_def, ops, model.nodes_named_outside()),
        otherwise="Debug ops are removed only from a SavedModel or a GraphDef.",
    )
    return Pass(
        "remove-debug-ops", EXACT, make, tuple(op.name for op in ops), (Tradeoff("checks", GIVES_UP),)
    )
