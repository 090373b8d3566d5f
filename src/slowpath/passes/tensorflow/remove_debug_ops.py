"""A TensorFlow graph without its assertions, numeric checks and prints, and the nodes that only feed them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from slowpath.formats.tensorflow.scope import Scope, is_control, node_name, scopes_of
from slowpath.graph.debugging import PASS_THROUGH, PURE, SINKS, is_guard
from slowpath.graph.view import Op
from slowpath.measure.verify.outputs import EXACT
from slowpath.passes.base import Pass, graph_edit
from slowpath.results.findings import Tradeoff

GIVES_UP = "the model no longer checks or prints its values"
IN_A_GUARD = {"Assert", "Const", "Identity", "NoOp"}
KEPT_ATTRIBUTES = ("T", "_output_shapes", "_class")


def remove_debug_ops(ops: Sequence[Op]) -> Pass:
    make = graph_edit(
        lambda model, graph_def, _: _strip_debugging(graph_def, ops, model.nodes_named_outside()),
        otherwise="Debug ops are removed only from a SavedModel or a GraphDef.",
    )
    return Pass(
        "remove-debug-ops", EXACT, make, tuple(op.name for op in ops), (Tradeoff("checks", GIVES_UP),)
    )


def _strip_debugging(graph_def: Any, ops: Iterable[Op], protected: Collection[str]) -> None:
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
    nodes, function = scope.by_name, scope.function
    data = {name: [edge for edge in node.input if not is_control(edge)] for name, node in nodes.items()}
    passing = {name for name in targets if nodes[name].op in PASS_THROUGH}

    def sources(edges: list[str]) -> list[str]:
        return [name for name in map(node_name, edges) if name in nodes]

    def value_sources(name: str) -> list[str]:
        return sources(data[name][:1] if name in passing else data[name])

    can_go = targets | guards | {name for name, node in nodes.items() if node.op in PURE}
    suspects = _reached(targets | guards, lambda name: can_go.intersection(sources(data[name])))
    results = [*protected, *map(node_name, function.ret.values() if function else ())]
    named = {name for name in results if name in nodes and nodes[name].op not in SINKS}
    needed = _reached(named | (nodes.keys() - suspects), value_sources)
    gone = suspects - needed

    # A node that others wait for stays, as a NoOp.
    awaited = {node_name(edge) for node in scope.nodes for edge in node.input if is_control(edge)}
    awaited.update(results, map(node_name, function.control_ret.values() if function else ()))
    deleted = gone - awaited
    # A TensorFlow 1 graph runs only what its outputs reach, and a node's inputs set its loop and its branch.
    keeps_all_order = any("Switch" in node.op or node.op.startswith("Variable") for node in scope.nodes)
    keeps_all_order |= not function and any(node.op == "VarHandleOp" for node in scope.nodes)
    still_read = {source for name in needed for source in value_sources(name)}

    def controls_for(name: str, dropped: list[str]) -> list[str]:
        inner = _reached(
            deleted.intersection(sources(dropped)), lambda at: deleted.intersection(sources(data[at]))
        )
        controls = {edge for at in (name, *inner) for edge in nodes[at].input if is_control(edge)}
        for edge in sorted({*dropped, *(edge for at in inner for edge in data[at])}):
            source = node_name(edge)
            if source in data and source not in deleted and (keeps_all_order or source not in still_read):
                controls.add(f"^{_branch_of(scope, edge) if source in needed else source}")
        return sorted(controls)

    changed = {name: data[name] for name in gone & awaited} | {
        name: data[name][1:] for name in passing & needed
    }
    for name, controls in {name: controls_for(name, changed[name]) for name in sorted(changed)}.items():
        _replace(nodes[name], "NoOp" if name in gone else "Identity", controls)
    for name in deleted:
        del nodes[name]
    scope.drop_unread([], lambda node: False)
    _forget_colocation(scope, deleted)


def _branch_of(scope: Scope, edge: str) -> str:
    """The node to wait for in place of reading `edge`. A switch itself runs whichever way it goes."""
    node = scope.by_name[node_name(edge)]
    if not node.op.endswith("Switch"):
        return str(node.name)
    return str(scope.add(f"{node.name}/taken", "Identity", [edge], T=node.attr["T"].type).name)


def _replace(node: Any, op: str, controls: list[str]) -> None:
    node.op = op
    node.input[:] = [*node.input[: 1 if op == "Identity" else 0], *controls]
    node.ClearField("experimental_type")
    for key in list(node.attr):
        if op == "NoOp" or key not in KEPT_ATTRIBUTES:
            del node.attr[key]


def _forget_colocation(scope: Scope, deleted: set[str]) -> None:
    """A graph that names a missing node to be placed beside does not load."""
    for node in scope.nodes:
        if "_class" in node.attr:
            groups = node.attr["_class"].list.s
            groups[:] = [each for each in groups if each.decode().removeprefix("loc:@") not in deleted]


def _reached(start: Iterable[str], step: Callable[[str], Iterable[str]]) -> set[str]:
    seen = set(start)
    pending = list(seen)
    while pending:
        fresh = set(step(pending.pop())) - seen
        seen |= fresh
        pending += fresh
    return seen
