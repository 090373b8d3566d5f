"""Which top-level node stands for each variable, constant, asset and table that a saved function captures."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from slowpath.formats.tensorflow.nodes import attribute
from slowpath.formats.tensorflow.scope import Scope, is_control, node_name

VALUE_KEY = "/.ATTRIBUTES/VARIABLE_VALUE"


def captured_edges(meta_graph: Any) -> dict[int, str]:
    """By the object's number. The file has no such table, and variables' names are not unique."""
    objects, graph_def = meta_graph.object_graph_def, meta_graph.graph_def
    functions = {each.signature.name: each for each in graph_def.library.function}
    edges = {}
    for number, node in enumerate(objects.nodes):
        if node.HasField("constant"):
            edges[number] = node.constant.operation
        elif node.HasField("asset"):
            edges[number] = meta_graph.asset_file_def[node.asset.asset_file_def_index].tensor_info.name
    for call in (node for node in graph_def.node if "f" in node.attr):
        name, given = call.attr["f"].func.name, [edge for edge in call.input if not is_control(edge)]
        if name in objects.concrete_functions:  # a table's initializer, for one
            edges.update(zip(objects.concrete_functions[name].bound_inputs[::-1], given[::-1], strict=False))
        elif call.name == node_name(meta_graph.saver_def.restore_op_name):
            handles = dict(
                zip((each.name for each in functions[name].signature.input_arg), given, strict=False)
            )
            for key, argument in _restored(Scope(functions[name])):
                if argument in handles and (found := _object_at(objects.nodes, key)) is not None:
                    edges[found] = handles[argument]
    return edges


def _restored(scope: Scope) -> Iterator[tuple[str, str]]:
    """Each variable's key in the checkpoint, and the argument that the function assigns it to."""
    keys = {
        node.name: list(attribute(scope.by_name[node_name(node.input[1])], "value").string_val)
        for node in scope.nodes
        if node.op == "RestoreV2"
    }
    for node in (each for each in scope.nodes if each.op == "AssignVariableOp"):
        edge, source = node.input[1], scope.by_name.get(node_name(node.input[1]))
        if source is not None and source.op == "Identity":
            edge = source.input[0]
        if node_name(edge) in keys:
            yield keys[node_name(edge)][int(edge.rpartition(":")[2])].decode(), node.input[0]


def _object_at(objects: Any, key: str) -> int | None:
    """A key spells the attributes that lead from the root to its variable."""
    number: int | None = 0
    for part in key.removesuffix(VALUE_KEY).split("/"):
        name = ".".join(piece.replace(".S", "/") for piece in part.split(".."))
        children = [] if number is None else objects[number].children
        if name.isdecimal() and int(name) < len(children) and children[int(name)].local_name == name:
            children = [children[int(name)]]  # a long list is not searched
        number = next((child.node_id for child in children if child.local_name == name), None)
    return number
