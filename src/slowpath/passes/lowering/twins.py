"""A second tensor with the same values, for an op that a delegate will not let read one tensor twice."""

from __future__ import annotations

from slowpath.graph.mutable import Lowering, MutableGraph, Value
from slowpath.graph.operations import BROADCASTING
from slowpath.graph.view import Graph, Op
from slowpath.passes.pattern import pattern


@pattern(*BROADCASTING - {"add", "mul"}, "batch_matmul", "fully_connected", "select")
def operands_apart(view: Graph, op: Op) -> Lowering | None:
    """Two negations are exact, and no clean-up takes them out again."""
    twice = [at for at, x in enumerate(op.inputs) if x in op.inputs[:at] and x.dtype == "float32"]

    def lower(graph: MutableGraph) -> Value:
        inputs = [*map(graph.read, op.inputs)]
        inputs[twice[0]] = graph.emit("neg", [graph.emit("neg", [inputs[twice[0]]])])
        return graph.copy(op, inputs)[0]

    return lower if twice and not op.inputs[twice[0]].is_constant else None
