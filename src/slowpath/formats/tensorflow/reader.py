"""A GraphDef into the graph view, from one signature's outputs backwards, with functions inlined.

An op's `ref` is (function, node), where the top-level graph is the function ''. A tensor's `ref`
is the set of the spellings by which its function refers to it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from slowpath.formats.tensorflow.decoders import encoding_for
from slowpath.formats.tensorflow.emitter import CAPABILITIES
from slowpath.formats.tensorflow.nodes import (
    attribute,
    declared_shapes,
    must_compile,
    output_arguments,
    output_types,
    type_name,
)
from slowpath.formats.tensorflow.ops import describe
from slowpath.formats.tensorflow.scope import Scope, graph_port, is_control, node_name
from slowpath.graph.view import Graph, Kind, Op, Shape, Tensor, give_unique_names
from slowpath.results import limits

CALLS = {"StatefulPartitionedCall", "PartitionedCall"}
BRANCHES = {"If", "StatelessIf", "Case", "StatelessCase"}


@dataclass(frozen=True)
class Port:
    """One input or output of a signature."""

    edge: str
    dtype: str
    shape: Shape | None


@dataclass(frozen=True)
class Entry:
    inputs: dict[str, Port]
    outputs: dict[str, Port]


def read_graph(
    scopes: Mapping[str, Scope],
    op_defs: Mapping[str, Any],
    signature: str,
    entry: Entry,
    nodes_fed: Collection[str],
) -> Graph:
    """`nodes_fed` are those that any signature feeds."""
    ops: list[Op] = []
    inputs = {name: Tensor(port.edge, port.dtype, port.shape) for name, port in entry.inputs.items()}
    fed = {(node_name(tensor.name), graph_port(tensor.name)): tensor for tensor in inputs.values()}
    top = _Frame(_Calls(scopes), op_defs, ops, scopes[""], fed, ())
    top.visit(port.edge for port in entry.outputs.values())
    outputs = {
        name: top.tensor(port.edge) for name, port in entry.outputs.items() if not is_control(port.edge)
    }
    for name, tensor in outputs.items():
        tensor.dtype, tensor.is_output = entry.outputs[name].dtype, True
    for op in ops:
        if not op.ref[0] and op.ref[1] in nodes_fed:
            op.is_guarded = True
            for tensor in op.outputs:
                tensor.is_opaque = True
    give_unique_names(ops)
    return Graph(signature, inputs, outputs, ops, capabilities=CAPABILITIES)


class _Calls:
    """Who calls which function. A small file can inline to a graph of any size, so that is counted first."""

    def __init__(self, scopes: Mapping[str, Scope]) -> None:
        self.scopes = scopes
        self._called: dict[tuple[str, str], list[Scope]] = {}
        self._sizes: dict[str, int] = {}

    def functions_of(self, scope: Scope, node: Any) -> list[Scope]:
        if len(self.scopes) > 1 and (scope.name, node.name) not in self._called:
            names = [node.op]
            for key in sorted(node.attr):
                if not key.startswith("_"):
                    names += [node.attr[key].func.name, *(each.name for each in node.attr[key].list.func)]
            self._called[scope.name, node.name] = [self.scopes[n] for n in names if n and n in self.scopes]
        return self._called.get((scope.name, node.name), [])

    def inlined_size(self, scope: Scope, depth: int) -> int:
        limits.NESTING.check(depth, "The model")
        if scope.name not in self._sizes:
            size = self._sizes[scope.name] = len(scope.nodes)  # stands in where a function calls itself
            for node in scope.nodes:
                for function in self.functions_of(scope, node):
                    size += self.inlined_size(function, depth + 1)
            self._sizes[scope.name] = size
        return self._sizes[scope.name]


@dataclass
class _Frame:
    """One function as called from one place. `path` holds the calling nodes, outermost first."""

    calls: _Calls
    op_defs: Mapping[str, Any]
    ops: list[Op]
    scope: Scope
    tensors: dict[tuple[str, int], Tensor]
    path: tuple[str, ...]
    compiled_in: tuple[str, ...] = ()
    in_loop: bool = False
    inside: tuple[Scope, ...] = ()

    def visit(self, edges: Iterable[str]) -> None:
        """Depth first, without recursion: a chain of nodes can be longer than Python's stack."""
        given = set(self.tensors)
        pending, seen = [(edge, False) for edge in reversed(list(edges))], set()
        while pending:
            edge, ready = pending.pop()
            name = node_name(edge)
            if ready:
                self._add(self.scope.by_name[name])
            elif name not in seen and self._key(edge) not in given:
                seen.add(name)
                pending.append((edge, True))
                pending += [(source, False) for source in reversed(self.scope.by_name[name].input)]

    def tensor(self, edge: str) -> Tensor:
        tensor = self._tensor(*self._key(edge))
        tensor.ref = {edge if self.scope.function else edge.removesuffix(":0"), *(tensor.ref or ())}
        return tensor

    def _tensor(self, name: str, port: int) -> Tensor:
        return self.tensors.setdefault((name, port), Tensor(f"{name}:{port}", "unknown", None))

    def _key(self, edge: str) -> tuple[str, int]:
        name, *rest = edge.lstrip("^").split(":")
        port = int(rest[-1]) if rest else 0
        node = self.scope.by_name.get(name)
        if len(rest) == 2 and node is not None and node.op in self.op_defs:
            for argument, types in output_arguments(node, self.op_defs[node.op]).items():
                if argument == rest[0]:
                    break
                port += len(types)
        return name, port

    def _add(self, node: Any) -> None:
        inputs = [self.tensor(edge) for edge in node.input if not is_control(edge)]
        types = output_types(node, self.op_defs)
        outputs = [self._tensor(node.name, port) for port in range(len(types))]
        for tensor, code in zip(outputs, types, strict=True):
            tensor.dtype = type_name(code)
        callers = [name for name in self.path if not name.rpartition("/")[2].startswith(tuple(CALLS))]
        prefix = "" if not callers or node.name.startswith(callers[-1] + "/") else callers[-1] + "/"
        op = Op(prefix + node.name, node.op, Kind.OTHER, (self.scope.name, node.name), None, inputs, outputs)
        attributes = op.attributes = {"callers": self.path, "in_loop": self.in_loop}
        op.compiled_in, op.is_guarded = self.compiled_in, len(inputs) < len(node.input)
        if node.op == "Const" and outputs[0].dtype == "string":
            attributes["strings"] = attribute(node, "value").string_val
        elif encoding := encoding_for(op, node):
            attributes["decodes"] = encoding
        describe(op, node)
        if node.op == "Const" and prod(outputs[0].fixed_shape or ()) > limits.GRAPH_SIZE.most:
            outputs[0].read = None  # one value, repeated past any memory

        results = [self._inline(each, node, inputs) for each in self.calls.functions_of(self.scope, node)]
        if results:
            op.kind = Kind.CONTROL
        if results and (node.op in CALLS or node.op in self.calls.scopes):
            for result, output in zip(results[0], outputs, strict=False):
                _pass_on(result, output)
        else:
            op.inputs = inputs + [tensor for result in results for tensor in result]
            op.link()
        self.ops.append(op)

    def _inline(self, scope: Scope, caller: Any, arguments: list[Tensor]) -> list[Tensor]:
        function = scope.function
        assert function is not None
        if scope in self.inside:
            return []  # a function that calls itself
        size = self.calls.inlined_size(scope, depth=len(self.path) + 1)
        limits.INLINED_NODES.check(len(self.ops) + size, "The model")
        arguments = arguments[1:] if caller.op in BRANCHES else arguments
        declared = declared_shapes(function, "_input_shapes")
        parameters = {}
        for index, each in enumerate(function.signature.input_arg):
            parameter = parameters[each.name, 0] = Tensor(each.name, type_name(each.type), None)
            if len(arguments) == len(function.signature.input_arg):
                _pass_on(arguments[index], parameter)
            # Declared with any rank, it must not take this caller's shape: a rewrite serves all callers.
            is_declared = index < len(declared) and parameter.dtype != "resource"
            if is_declared and (declared[index] is not None or not _is_captured(parameter)):
                parameter.shape = declared[index]
        frame = replace(self, scope=scope, tensors=parameters, path=(*self.path, caller.name))
        frame.inside += (scope,)
        frame.in_loop |= caller.op.endswith("While")
        if must_compile(function.attr) or must_compile(caller.attr):
            frame.compiled_in += (scope.name,)
        results = [
            function.ret[each.name] for each in function.signature.output_arg if each.name in function.ret
        ]
        frame.visit([*results, *sorted(function.control_ret.values())])
        return [frame.tensor(edge) for edge in results]


def _is_captured(tensor: Tensor) -> bool:
    while tensor.producer and tensor.producer.ref is None:
        tensor = tensor.producer.inputs[0]
    return tensor.producer is not None and tensor.producer.type == "Const"


def _pass_on(source: Tensor, target: Tensor) -> None:
    """Join two tensors across a function's edge, with an op that the graph does not list."""
    if target.shape is None:
        target.shape = source.shape
    Op("", "", Kind.MOVE, None, None, [source], [target], attributes={"same_shape": True}).link()
