"""The nodes of a top-level graph or of one function. The two spell their edges differently."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from slowpath.formats.tensorflow.nodes import new_node


def node_name(edge: str) -> str:
    return edge.lstrip("^").partition(":")[0]


def is_control(edge: str) -> bool:
    return edge.startswith("^")


def graph_port(edge: str) -> int:
    return int(edge.partition(":")[2] or 0)


class Scope:
    def __init__(self, owner: Any) -> None:
        self.function = owner if hasattr(owner, "node_def") else None
        self.name: str = owner.signature.name if self.function else ""
        self.nodes = owner.node_def if self.function else owner.node
        self.by_name: dict[str, Any] = {node.name: node for node in self.nodes}
        self._arguments = {each.name for each in owner.signature.input_arg} if self.function else set()
        self._attempts: dict[str, int] = {}

    @cached_property
    def has_tf1_control_flow(self) -> bool:
        return any(node.op == "Switch" for node in self.nodes)

    def edge(self, name: str, output: str = "output") -> str:
        """How to refer to a node's first output, which its op calls `output`."""
        return f"{name}:{output}:0" if self.function else name

    def fresh_name(self, wanted: str) -> str:
        name = wanted
        while name in self.by_name or name in self._arguments:
            self._attempts[wanted] = self._attempts.get(wanted, 0) + 1
            name = f"{wanted}_{self._attempts[wanted]}"
        return name

    def add(self, name: str, op: str, inputs: list[str], **types: int) -> Any:
        node = new_node(self.nodes, self.fresh_name(name), op, inputs, **types)
        self.by_name[node.name] = node
        return node

    def add_cast(self, name: str, source: str, source_type: int, target_type: int) -> str:
        return self.edge(self.add(name, "Cast", [source], SrcT=source_type, DstT=target_type).name, "y")

    def rename(self, node: Any, wanted: str) -> None:
        """Renames the node alone; the caller decides which edges follow it."""
        del self.by_name[node.name]
        node.name = self.fresh_name(wanted)
        self.by_name[node.name] = node

    def redirect(self, moves: Mapping[str, str], readers: Iterable[Any]) -> None:
        """Make `readers`, and a function's results, read other tensors. Keys are spelled with their port."""
        for node in readers:
            for index, edge in enumerate(node.input):
                if moved := moves.get(edge) or moves.get(f"{edge}:0"):
                    node.input[index] = moved
        if self.function:
            for key, edge in list(self.function.ret.items()):
                self.function.ret[key] = moves.get(edge, edge)

    def drop_unread(self, suspects: Iterable[str], droppable: Callable[[Any], bool]) -> None:
        """Remove the suspects that nothing reads, and then what only they read."""
        readers = Counter(node_name(edge) for node in self.nodes for edge in node.input)
        if self.function:
            readers.update(map(node_name, [*self.function.ret.values(), *self.function.control_ret.values()]))
        pending = list(suspects)
        while pending:
            node = self.by_name.get(pending.pop())
            if node is not None and not readers[node.name] and droppable(node):
                del self.by_name[node.name]
                readers.subtract(map(node_name, node.input))
                pending += map(node_name, node.input)
        for index in reversed(range(len(self.nodes))):
            if self.nodes[index].name not in self.by_name:
                del self.nodes[index]


def scopes_of(graph_def: Any) -> Mapping[str, Scope]:
    """By function name; the top-level graph is ''."""
    return {scope.name: scope for scope in map(Scope, [graph_def, *graph_def.library.function])}
