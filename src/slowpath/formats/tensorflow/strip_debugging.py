"""Taking assertions, numeric checks and prints out of a GraphDef, with the nodes that only feed them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from slowpath.formats.tensorflow.scope import Scope, is_control, node_name, scopes_of
from slowpath.graph.debugging import PASS_THROUGH, PURE, SINKS, is_guard
from slowpath.graph.view import Op

IN_A_GUARD = {"Assert", "Const", "Identity", "NoOp"}
KEPT_ATTRIBUTES = ("T", "_output_shapes", "_class")


def strip_debugging(graph_def: Any, ops: Iterable[Op], protected: Collection[str]) -> None:
    """`protected` names the top-level nodes that something outside the graph refers to."""
    scopes, targets = scopes_of(graph_def), defaultdict(set)
    for op in ops:
        targets[op.ref[0]].add(op.ref[1])
    guards = {name: _guards(scope, scopes, targets) for name, scope in scopes.items()}
    for name, scope in scopes.items():
        if name in targets or guards[name]:
            _strip(scope, targets.get(name, set()), guards[name], () if name else protected)


def _guards(scope: Scope, scopes: Mapping[str, Scope], targets: Mapping[str, set[str]]) -> set[str]:
    """The nodes of the conditionals around the assertions that go."""

    def only_asserts(node: Any) -> bool:
        branches = [scopes[node.attr[key].func.name] for key in ("then_branch", "else_branch")]
        is_plain = all(inner.op in IN_A_GUARD for branch in branches for inner in branch.nodes)
        return is_plain and any(branch.name in targets for branch in branches)

    nodes = [node for node in scope.nodes if is_guard(node.name, node.op)]
    conditionals = {node.name for node in nodes if node.op.endswith("If") and only_asserts(node)}
    after = {
        node.name for node in nodes if node.op == "Identity" and node_name(node.input[0]) in conditionals
    }
    # In TensorFlow 1 a conditional is the switches and merges of one name scope.
    asserts = [name for name in targets.get(scope.name, ()) if scope.by_name[name].op == "Assert"]
    prefixes = {name.rpartition("/")[0] for name in asserts}
    inline = {node.name for node in nodes if node.name.rpartition("/")[0].removesuffix("/Assert") in prefixes}
    return conditionals | after | inline


def _strip(scope: Scope, targets: set[str], guards: set[str], protected: Collection[str]) -> None:
    nodes = scope.by_name
    switches = {name for name, node in nodes.items() if node.op.endswith("Switch")} - guards

    def sources(name: str) -> list[str]:
        return [node_name(edge) for edge in nodes[name].input if not is_control(edge)]

    def value_sources(name: str) -> list[str]:
        return sources(name)[: 1 if name in targets and nodes[name].op in PASS_THROUGH else None]

    def can_go(name: str) -> bool:
        # What reads a switch tells later nodes which branch was taken, even if its value is not used.
        is_pure = nodes[name].op in PURE and switches.isdisjoint(sources(name))
        return is_pure or name in targets or name in guards

    suspects = _reached(
        targets | guards, lambda name: filter(can_go, filter(nodes.__contains__, sources(name)))
    )
    results = [*protected, *map(node_name, scope.function.ret.values() if scope.function else ())]
    named = {name for name in results if name in nodes and nodes[name].op not in SINKS}
    needed = _reached(
        named | (nodes.keys() - suspects), lambda name: filter(nodes.__contains__, value_sources(name))
    )
    gone = suspects - needed

    awaited = {node_name(edge) for node in scope.nodes for edge in node.input if is_control(edge)}
    awaited.update(results, map(node_name, scope.function.control_ret.values() if scope.function else ()))
    still_read = {source for name in needed for source in value_sources(name)}
    # A TensorFlow 1 graph runs only what its outputs reach, and its nodes take their loop from their inputs.
    is_by_reach = bool(switches) or (
        not scope.function and any("Variable" in node.op for node in scope.nodes)
    )

    def waits(name: str, dropped: list[str]) -> list[str]:
        """The control inputs that keep the order which the dropped inputs gave."""
        inner = _reached(
            [name],
            lambda at: (
                each
                for each in (dropped if at == name else sources(at))
                if each in gone and each not in awaited
            ),
        )
        found = {edge for at in inner for edge in nodes[at].input if is_control(edge)}
        for source in {*dropped, *(each for at in inner - {name} for each in sources(at))} - inner:
            if source in nodes and (is_by_reach or source not in still_read):
                found.add(f"^{source}")
        return sorted(found)

    kept = {name: sources(name) for name in gone & awaited}
    kept |= {name: sources(name)[1:] for name in targets & needed if nodes[name].op in PASS_THROUGH}
    for name, controls in {name: waits(name, dropped) for name, dropped in kept.items()}.items():
        _replace(nodes[name], "NoOp" if name in gone else "Identity", controls)
    for name in gone - awaited:
        del nodes[name]
    scope.drop_unread([], lambda node: False)
    _forget_colocation(scope)


def _replace(node: Any, op: str, controls: list[str]) -> None:
    node.op = op
    node.input[:] = [*node.input[: 1 if op == "Identity" else 0], *controls]
    node.ClearField("experimental_type")
    for key in list(node.attr):
        if op == "NoOp" or key not in KEPT_ATTRIBUTES:
            del node.attr[key]


def _forget_colocation(scope: Scope) -> None:
    """A graph that names a missing node to be placed beside does not load."""
    for node in scope.nodes if not scope.function else ():
        if "_class" in node.attr:
            groups = node.attr["_class"].list.s
            groups[:] = [each for each in groups if each.decode().removeprefix("loc:@") in scope.by_name]


def _reached(start: Iterable[str], step: Callable[[str], Iterable[str]]) -> set[str]:
    seen = set(start)
    pending = list(seen)
    while pending:
        fresh = set(step(pending.pop())) - seen
        seen |= fresh
        pending += fresh
    return seen
