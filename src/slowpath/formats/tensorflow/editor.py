"""Edits to a GraphDef: replace nodes, or cut one out."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from slowpath.formats.model import fixed_value, shape_or_refuse
from slowpath.formats.tensorflow.builder import TensorFlowBuilder
from slowpath.formats.tensorflow.nodes import TYPE_CODES, set_constant, set_shape
from slowpath.formats.tensorflow.protos import message
from slowpath.formats.tensorflow.scope import Scope, node_name, scopes_of
from slowpath.graph.builder import Lowering
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Array, Op, Tensor
from slowpath.results.errors import Refusal

# What computes a node's shape argument or hands it its weights. Safe to drop once nothing reads it.
PURE_HELPERS = {
    *("Const", "Identity", "Enter", "ExpandDims", "Reshape", "Cast"),
    *("Shape", "StridedSlice", "Pack", "ConcatV2", "Mul", "Add", "AddV2", "Sub"),
}


def replace_nodes(graph_def: Any, lowerings: Mapping[Op, Lowering], protected: Collection[str]) -> None:
    """`protected` names the top-level nodes that something outside the graph refers to."""
    scopes = scopes_of(graph_def)
    suspects: dict[str, list[str]] = {}
    for op in {op.ref: op for op in lowerings}.values():  # a function is edited once for all its callers
        scope = scopes[op.ref[0]]
        node = scope.by_name[op.ref[1]]
        suspects.setdefault(scope.name, []).extend(map(node_name, node.input))
        _lower(scope, node, op, lowerings[op])
    for name, nodes in suspects.items():
        kept = () if name else protected
        scopes[name].drop_unread(nodes, lambda node: node.op in PURE_HELPERS and node.name not in kept)  # noqa: B023


def _lower(scope: Scope, node: Any, op: Op, lowering: Lowering) -> None:
    builder = TensorFlowBuilder(scope, node, op)
    builder.finish(lowering(builder, op))


def isolate(original: Any, op: Op, shapes: Shapes, lowering: Lowering | None) -> Any:
    """A graph of one heavy node alone. Stored weights come along; variables become inputs."""
    if not op.is_heavy:
        raise Refusal("Only convolutions and matrix products are cut out of a TensorFlow graph.")
    graph_def = message("GraphDef")()
    graph_def.versions.producer = 134  # TensorFlow 1.15; before 22 an empty shape meant an unknown one
    scope, inputs = Scope(graph_def), []
    for index, tensor in enumerate(op.inputs):
        values = fixed_value(op, tensor, shapes)
        if values is None:
            values = _stored_values(tensor, shapes)
        source = scope.add(f"input_{index}", "Placeholder" if values is None else "Const", [])
        if values is None:
            source.attr["dtype"].type = TYPE_CODES[op.dtype or "float32"]
            set_shape(source.attr["shape"].shape, shape_or_refuse(tensor, shapes))
        else:
            set_constant(source, values)
        inputs.append(source.name)
    node = scope.add("output", original.op, inputs)
    for key in original.attr:
        if not key.startswith("_"):
            node.attr[key].CopyFrom(original.attr[key])
    if lowering:
        _lower(scope, node, op, lowering)
        scope.drop_unread(inputs, lambda unread: unread.op == "Const")
    return graph_def


def _stored_values(tensor: Tensor, shapes: Shapes) -> Array | None:
    source = tensor
    while (
        not source.read and source.producer and source.producer.type in ("Identity", "ExpandDims", "Reshape")
    ):
        source = source.producer.inputs[0]
    return source.read().reshape(shape_or_refuse(tensor, shapes)) if source.read else None
