"""Which reads in a SavedModel always give one variable's saved value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from typing import Any

from slowpath.formats.tensorflow.reader import BRANCHES, CALLS
from slowpath.formats.tensorflow.scope import Scope, is_control, node_name

HANDLE, REFERENCES = "VarHandleOp", ("VariableV2", "Variable")
READ = "ReadVariableOp"
HARMLESS = {READ, "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp"}
LOOPS = {"While", "StatelessWhile"}
# Keras 2 saves these for every layer, traced for training too, whether or not anyone trains.
KERAS_TRACES = {"__call__", "call_and_return_all_conditional_losses", "call_and_return_conditional_losses"}

Place = tuple[str, str]  # (function, node)
Arguments = tuple[str | None, ...]  # the variable behind each argument of a call, if any


class Role(Enum):
    SERVES = auto()  # its reads are wanted as constants, and its writes count
    WRITES = auto()  # its writes count
    SHARES = auto()  # it only matters if it passes other variables to a function that serves


def read_only_reads(meta_graph: Any, scopes: Mapping[str, Scope], on_loading: list[str]) -> dict[Place, str]:
    """The variable behind each read that a signature makes, unless something that can be called writes it.

    A variable counts as written when it goes anywhere but to a read, a call, a branch or a loop.
    """
    top, uses = scopes[""], _Uses(scopes)
    variables = {(node.name, 0): node.name for node in top.nodes if node.op in (HANDLE, *REFERENCES)}
    outputs = [
        part.name
        for name, signature in meta_graph.signature_def.items()
        if not name.startswith("__saved_model_")
        for info in signature.outputs.values()
        for part in (info, *info.composite_tensor.components)
    ]
    uses.follow(top, _needed(top, outputs), variables, Role.SERVES)
    uses.follow(top, _needed(top, on_loading), variables, Role.WRITES)
    uses.follow(top, top.nodes, variables, Role.SHARES)
    uses.pending += _python_calls(meta_graph.object_graph_def, scopes)
    uses.finish()

    written = uses.written | _aliased(scopes)
    sources = {place: uses.sources[place] for place in sorted(uses.served)}
    return {
        place: name
        for place, names in sources.items()
        for name in names
        if len(names) == 1 and name and name not in written
    }


class _Uses:
    def __init__(self, scopes: Mapping[str, Scope]) -> None:
        self._scopes = scopes
        self.pending: list[tuple[str, Arguments, Role]] = []
        self.sources: dict[Place, set[str | None]] = defaultdict(set)
        self.served: set[Place] = set()
        self.written: set[str] = set()
        self._loop_bodies = {
            node.attr["body"].func.name for each in scopes.values() for node in each.nodes if node.op in LOOPS
        }

    def finish(self) -> None:
        seen = set()
        while self.pending:
            name, arguments, role = call = self.pending.pop()
            if call not in seen:
                seen.add(call)
                self._follow_function(self._scopes[name], arguments, role)

    def _follow_function(self, scope: Scope, arguments: Arguments, role: Role) -> None:
        assert scope.function is not None
        signature = scope.function.signature
        if len(arguments) != len(signature.input_arg):
            self._write(arguments, role)
            arguments = ()
        given = {(each.name, 0): name for each, name in zip(signature.input_arg, arguments, strict=False)}
        held = self.follow(scope, scope.nodes, {key: name for key, name in given.items() if name}, role)
        for index, each in enumerate(signature.output_arg):
            returned = held.get(_tensor(scope.function.ret.get(each.name, "")))
            carried = arguments[index] if scope.name in self._loop_bodies and index < len(arguments) else None
            if returned != carried:
                self._write([returned, carried], role)

    def follow(
        self, scope: Scope, nodes: Iterable[Any], given: Mapping[tuple[str, int], str], role: Role
    ) -> dict[tuple[str, int], str]:
        """Returns the tensors of the scope that stand for variables."""
        nodes = list(nodes)
        held = _passed_along(nodes, given, scope)
        for node in nodes:
            arguments = tuple(held.get(_tensor(edge)) for edge in node.input if not is_control(edge))
            functions = [name for name in functions_of(node) if name in self._scopes]
            if node.op == READ or _reads_a_reference(node, scope):
                self.sources[scope.name, node.name].add(arguments[0])
                if role is Role.SERVES:
                    self.served.add((scope.name, node.name))
            elif node.op in CALLS | LOOPS | BRANCHES or node.op in self._scopes:
                passed = arguments[1:] if node.op in BRANCHES else arguments
                self.pending += [(name, passed, role) for name in functions]
            elif node.op not in (*HARMLESS, "Identity", "IdentityN"):
                self._write(arguments, role)
                self.pending += [(name, (), role) for name in functions]
        return held

    def _write(self, names: Iterable[str | None], role: Role) -> None:
        if role is not Role.SHARES:
            self.written.update(filter(None, names))


def _tensor(edge: str) -> tuple[str, int]:
    name, *rest = edge.split(":")
    return name, int(rest[-1]) if rest else 0


def _reads_a_reference(node: Any, scope: Scope) -> bool:
    source = scope.by_name.get(node_name(node.input[0])) if node.op == "Identity" else None
    return source is not None and source.op in REFERENCES


def _passed_along(
    nodes: list[Any], given: Mapping[tuple[str, int], str], scope: Scope
) -> dict[tuple[str, int], str]:
    onward = defaultdict(list)
    for node in nodes:
        if node.op in ("Identity", "IdentityN", *LOOPS) and not _reads_a_reference(node, scope):
            for port, edge in enumerate(node.input):
                onward[_tensor(edge)].append((node.name, port))
    held, pending = dict(given), list(given)
    while pending:
        tensor = pending.pop()
        for target in onward.pop(tensor, []):
            held[target] = held[tensor]
            pending.append(target)
    return held


def functions_of(node: Any) -> Iterator[str]:
    yield node.op
    for value in node.attr.values():
        yield from filter(None, (value.func.name, *(each.name for each in value.list.func)))


def _needed(scope: Scope, edges: Iterable[str]) -> list[Any]:
    found: dict[str, Any] = {}
    pending = list(edges)
    while pending:
        name = node_name(pending.pop())
        if name in scope.by_name and name not in found:
            found[name] = scope.by_name[name]
            pending += found[name].input
    return list(found.values())


def _python_calls(objects: Any, scopes: Mapping[str, Scope]) -> list[tuple[str, Arguments, Role]]:
    """The functions that tf.saved_model.load hands out. Each takes the objects that it captured last."""
    captured = {
        name: list(each.bound_inputs) for name, each in objects.concrete_functions.items() if name in scopes
    }
    handles: dict[int, str] = {}
    for node in scopes[""].nodes:
        if node.op in CALLS:
            edges = [node_name(edge) for edge in node.input if not is_control(edge)]
            ids = captured.get(node.attr["f"].func.name, [])
            pairs = zip(reversed(ids), reversed(edges), strict=False)
            handles |= {at: name for at, name in pairs if scopes[""].by_name[name].op == HANDLE}
    keras_traces = {
        name
        for owner in objects.nodes
        if owner.user_object.identifier.startswith("_tf_keras")
        for child in owner.children
        if child.local_name in KERAS_TRACES
        for name in objects.nodes[child.node_id].function.concrete_functions
    }
    calls = []
    for name, ids in captured.items():
        function = scopes[name].function
        assert function is not None
        own = (None,) * (len(function.signature.input_arg) - len(ids))
        role = Role.SHARES if name in keras_traces else Role.WRITES
        calls.append((name, (*own, *map(handles.get, ids)), role))
    return calls


def _aliased(scopes: Mapping[str, Scope]) -> set[str]:
    """Nodes with one shared name are one variable, which any of them may write."""
    by_shared_name = defaultdict(list)
    for scope in scopes.values():
        for node in scope.nodes:
            if node.op in (HANDLE, *REFERENCES) and "shared_name" in node.attr:
                by_shared_name[node.attr["shared_name"].s].append(node.name)
    return {name for shared, names in by_shared_name.items() if shared and len(names) > 1 for name in names}
