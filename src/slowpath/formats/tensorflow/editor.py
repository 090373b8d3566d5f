"""Edits to a GraphDef: replace nodes, or cut one out."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from slowpath.formats.cutting import value_when_cut
from slowpath.formats.model import shape_or_refuse
from slowpath.formats.tensorflow.builder import TensorFlowBuilder
from slowpath.formats.tensorflow.nodes import TYPE_CODES, set_constant, set_shape
from slowpath.formats.tensorflow.protos import message
from slowpath.formats.tensorflow.scope import Scope, node_name, scopes_of
from slowpath.graph.builder import Lowering
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Array, Op, Tensor
from slowpath.results.errors import Reason, Refusal

# What computes a node's shape argument or hands it its weights. Safe to drop once nothing reads it.
PURE_HELPERS = {
    *("Const", "Identity", "Enter", "ExpandDims", "Reshape", "Cast"),
    *("Shape", "StridedSlice", "Pack", "ConcatV2", "Mul", "Add", "AddV2", "Sub"),
}


def replace_nodes(graph_def: Any, lowerings: Mapping[Op, Lowering], protected: Collection[str]) -> None:
    """`protected` names the top-level nodes that something outside the graph refers to."""
    scopes = scopes_of(graph_def)
    suspects: dict[str, list[str]] = {}
    members = {part.ref for op in lowerings for part in op.members[:-1]}
    for op in {op.ref: op for op in lowerings}.values():  # a function is edited once for all its callers
        scope = scopes[op.ref[0]]
        nodes = [scope.by_name[part.ref[1]] for part in op.parts]
        suspects.setdefault(scope.name, []).extend(_lower(scope, nodes, op, lowerings[op]))
    for name, unread in suspects.items():

        def is_droppable(node: Any, scope: str = name) -> bool:
            is_pure = node.op in PURE_HELPERS or (scope, node.name) in members
            return is_pure and (bool(scope) or node.name not in protected)

        scopes[name].drop_unread(unread, is_droppable)


def _lower(scope: Scope, nodes: list[Any], op: Op, lowering: Lowering) -> list[str]:
    """Returns the nodes that may have no reader now."""
    read = list(map(node_name, nodes[-1].input))
    builder = TensorFlowBuilder(scope, nodes, op)
    builder.finish(lowering(builder, op))
    return read


def isolate(original: Any, op: Op, shapes: Shapes, lowering: Lowering | None) -> Any:
    """A graph of one heavy node or one region alone. Stored weights come along; variables become inputs."""
    if not op.is_heavy and not op.members:
        raise Refusal(
            Reason.UNSUPPORTED, "Only convolutions and matrix products are cut out of a TensorFlow graph."
        )
    graph_def = message("GraphDef")()
    graph_def.versions.producer = 134  # TensorFlow 1.15; before 22 an empty shape meant an unknown one
    scope, edges = Scope(graph_def), {}
    nodes: list[Any] = []
    for index, tensor in enumerate(dict.fromkeys(op.inputs)):
        values = value_when_cut(op, tensor, shapes)
        if values is None:
            values = _stored_values(tensor, shapes)
        source = scope.add(f"input_{index}", "Placeholder" if values is None else "Const", [])
        if values is None:
            source.attr["dtype"].type = TYPE_CODES[op.dtype or "float32"]
            set_shape(source.attr["shape"].shape, shape_or_refuse(tensor, shapes))
        else:
            set_constant(source, values)
        edges[tensor] = source.name
    for part, stored in zip(op.parts, [*(each.stored for each in op.parts[:-1]), original], strict=True):
        name = "output" if stored is original else f"part_{len(nodes)}"
        nodes.append(scope.add(name, stored.op, [edges[tensor] for tensor in part.inputs]))
        edges |= {tensor: f"{name}:{port}" for port, tensor in enumerate(part.outputs)}
        for key in stored.attr:
            if not key.startswith("_"):
                nodes[-1].attr[key].CopyFrom(stored.attr[key])
    if lowering:
        scope.drop_unread(_lower(scope, nodes, op, lowering), lambda unread: unread.op != "Placeholder")
    return graph_def


def _stored_values(tensor: Tensor, shapes: Shapes) -> Array | None:
    source = tensor
    while (
        not source.read and source.producer and source.producer.type in ("Identity", "ExpandDims", "Reshape")
    ):
        source = source.producer.inputs[0]
    return source.read().reshape(shape_or_refuse(tensor, shapes)) if source.read else None
