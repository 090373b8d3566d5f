"""One edit of a GraphDef.

New nodes go beside the old ones, which are dropped once nothing reads them. So what the signature's view does
not show, such as another signature or a training graph, goes on working.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from slowpath.formats.tensorflow import emitter
from slowpath.formats.tensorflow.nodes import TYPE_CODES, set_constant, set_shape
from slowpath.formats.tensorflow.scope import Scope, is_control, node_name, scopes_of
from slowpath.graph.mutable import MutableGraph, Recipe, Value
from slowpath.graph.operations import PURE, operation_of
from slowpath.graph.view import Array, Op, Tensor
from slowpath.results.errors import Reason, Refusal

# A tensor from one of these can change while it is being read.
REFERENCES = ("Variable", "Assign", "Ref", "Scatter", "Apply", "TemporaryVariable")


class TensorFlowTransaction(MutableGraph):
    """`named` are the top-level nodes that something outside refers to, and `fed` those that callers feed.

    In the graph of an isolated op, `places` has the name of each op's node and the edge of each tensor.
    """

    capabilities = emitter.CAPABILITIES

    def __init__(
        self,
        graph_def: Any,
        ops: Sequence[Op],
        named: Collection[str] = (),
        fed: Collection[str] = (),
        places: Mapping[Op | Tensor, str] | None = None,
    ) -> None:
        super().__init__(ops)
        self._scopes, self._places = scopes_of(graph_def), places or {}
        self._named, self._fed = ({("", name) for name in each} for each in (named, fed))
        self._moves: dict[Scope, dict[str, str]] = defaultdict(dict)
        self._droppable: dict[Scope, set[str]] = defaultdict(set)  # whatever their type
        self._suspects: dict[Scope, set[str]] = defaultdict(set)
        self._awaited = cache(_awaited)

    def retire(self, op: Op) -> None:
        if fed := [part.name for part in op.members[:-1] if part.ref in self._fed]:
            message = f"Another signature feeds {fed[0]}, which lies among the ops to be replaced."
            raise Refusal(Reason.CHANGES_BEHAVIOUR, message)
        self._op, self._edges = op, defaultdict[Tensor, set[str]](set)
        for part in op.parts:
            for tensor, edge in zip(part.inputs, part.stored.input, strict=False):
                self._edges[tensor].add(edge if op.ref[0] else edge.removesuffix(":0"))
        self._scope = self._scopes["" if self._places else op.ref[0]]
        self._nodes = [self._scope.by_name[self._places.get(part, part.ref[1])] for part in op.parts]
        self._droppable[self._scope].update(node.name for node in self._nodes)
        self._suspects[self._scope].update(map(node_name, self._nodes[-1].input))
        # The op's own constants already hang on its frame. An anchor on a convolution would upset its fusion.
        stored = (each.producer for each in op.inputs if each.producer and each.producer.type == "Const")
        self._anchor: list[str] = next((each.stored.input[:] for each in stored if not self._places), [])
        self._unanchored: dict[str, Any] = {}

    def redirect(self, tensor: Tensor, value: Value) -> None:
        if self._op.ref in self._named:
            return self._take_place(self._op, value)
        edge = self._existing(tensor).ref
        self._moves[self._scope][edge if ":" in edge else f"{edge}:0"] = value.ref

    def expose(self, value: Value, name: str) -> None:
        self._scope.add(name, "Identity", [value.ref], T=TYPE_CODES[value.dtype])

    def is_pinned(self, op: Op) -> bool:
        tensors, sources = (*op.inputs, *op.outputs), [each.producer for each in op.inputs if each.producer]
        scope = self._scopes[op.ref[0]]
        return (
            op.is_guarded
            or (op.ref in self._named and len(op.outputs) > 1)
            or op.ref[1] in self._awaited(scope)
            or any(tensor.dtype not in TYPE_CODES for tensor in tensors)
            # Without the ops' definitions, the view takes two outputs of one node for the same tensor.
            or any(len(tensor.ref or ()) > 1 for tensor in tensors)
            or any(each.ref in self._fed or each.type.startswith(REFERENCES) for each in sources)
        )

    def commit(self, is_frozen: bool = True) -> None:
        for scope, suspects in self._suspects.items():
            scope.redirect(_followed(self._moves[scope]), scope.nodes)
            # A SavedModel's collections list every node of a TensorFlow 1 loop or branch.
            if is_frozen or not scope.has_tf1_control_flow:
                held = _colocated(scope)
                scope.drop_unread(suspects | self._droppable[scope], partial(self._may_go, scope, held))
                # A frozen weight is held by the Identity that read it, until that has gone.
                if held and (freed := held - (still_held := _colocated(scope))):
                    scope.drop_unread(freed, partial(self._may_go, scope, still_held))

    def _may_go(self, scope: Scope, colocated: set[str], node: Any) -> bool:
        is_pure = node.op not in self._scopes and operation_of(node.op) in PURE
        is_held = (scope.name, node.name) in self._named or node.name in colocated
        return (is_pure or node.name in self._droppable[scope]) and not is_held

    def _take_place(self, op: Op, result: Value) -> None:
        """The node stays, so that its name and its readers need no change: as a copy, or as an Identity."""
        node, made = self._nodes[-1], self._scope.by_name.get(node_name(result.ref))
        self._droppable[self._scope].discard(node.name)
        controls = dict.fromkeys(edge for each in self._nodes for edge in each.input if is_control(edge))
        for key in set(node.attr) - {"_output_shapes"}:
            del node.attr[key]
        if made is not None and made.op == node.op and result.recipe.inputs and len(op.outputs) == 1:
            node.input[:] = [*made.input, *controls]
            for key in set(made.attr) - {"_output_shapes"}:
                node.attr[key].CopyFrom(made.attr[key])
            return
        if self._scope.function:  # which spells an edge with the name that the op gives to its output
            self._moves[self._scope] |= dict.fromkeys(op.output.ref or (), self._scope.edge(node.name))
        if "_output_shapes" in node.attr:
            del node.attr["_output_shapes"].list.shape[1:]
        node.op, node.input[:] = "Identity", [result.ref, *controls]
        node.attr["T"].type = TYPE_CODES[result.dtype]

    def _existing(self, tensor: Tensor) -> Value:
        edge, *others = self._edges.get(tensor) or tensor.ref
        if others:
            raise Refusal(Reason.FORMAT, f"The file does not tell the outputs of {node_name(edge)} apart.")
        value = replace(Value.like(tensor), ref=self._places.get(tensor, edge))
        # In a bare GraphDef an output's type is a guess, but the node that reads it declares it.
        is_data = tensor in self._edges and tensor.dtype not in ("int32", "int64", "bool")
        return replace(value, dtype=self._op.dtype or tensor.dtype) if is_data else value

    def _store(self, values: Array, output: Value) -> str:
        node = self._add("Const", [], [output])
        set_constant(node, values)
        return self._scope.edge(node.name)

    def _emit(self, recipe: Recipe, outputs: Sequence[Value]) -> list[str]:
        inputs, options, [output] = list(recipe.inputs), dict(recipe.options), outputs
        if options.pop("activation", None):  # only the RELU of a size, for which Relu has no GPU kernel
            plain = self.emit(recipe.operation, inputs, like=output, **options)
            return [self.emit("maximum", [plain, self.constant(0, output.dtype)]).ref]
        if recipe.operation in emitter.AXIS_IS_AN_INPUT:
            inputs.append(self.integers(options.pop("axis", 0)))
        node = self._add(emitter.OP_TYPES[recipe.operation], inputs, [output])
        return [
            self._scope.edge(node.name, emitter.describe(node, Recipe(recipe.operation, inputs, options)))
        ]

    def _copy(self, op: Op, recipe: Recipe, outputs: Sequence[Value]) -> list[str]:
        has_more_outputs = op.type.startswith("FusedBatchNorm") and len(outputs) == 1
        node = self._add(op.type, recipe.inputs, [] if has_more_outputs else outputs)
        for key in set(op.stored.attr) - {"_output_shapes", "_class"}:
            node.attr[key].CopyFrom(op.stored.attr[key])
        emitter.set_options(node, recipe.options)
        if self._scope.function:
            return [
                f"{node.name}:{min(each.ref or ['']).partition(':')[2]}"
                for each in op.outputs[: len(outputs)]
            ]
        return [f"{node.name}:{port}" if port else node.name for port in range(len(outputs))]

    def _add(self, op: str, inputs: Sequence[Value], outputs: Sequence[Value]) -> Any:
        node = self._scope.add(f"{self._nodes[-1].name}/{op}", op, [each.ref for each in inputs])
        node.device = self._nodes[-1].device
        for output in outputs if all(each.has_rank for each in outputs) else ():
            set_shape(node.attr["_output_shapes"].list.shape.add(), output.shape)
        self._droppable[self._scope].add(node.name)
        if self._scope.has_tf1_control_flow:
            self._keep_in_frame(node, inputs)
        return node

    def _keep_in_frame(self, node: Any, inputs: Sequence[Value]) -> None:
        """In a TensorFlow 1 loop or branch, a constant has to hang on a node of the same frame."""
        framed = [each for each in inputs if node_name(each.ref) not in self._unanchored]
        if not framed:
            self._unanchored[node.name] = node
        elif not self._anchor and self._unanchored:
            anchor = self._scope.add(
                f"{node.name}/frame", "Identity", [framed[0].ref], T=TYPE_CODES[framed[0].dtype]
            )
            self._anchor = [f"^{anchor.name}"]
        while self._anchor and self._unanchored:
            _, waiting = self._unanchored.popitem()
            waiting.input.extend(self._anchor if waiting.op == "Const" else ())


def _followed(moves: Mapping[str, str]) -> dict[str, str]:
    """What took a tensor's place may have been replaced in turn."""

    def last(edge: str) -> str:
        seen = set()
        while edge not in seen and (moved := moves.get(edge) or moves.get(f"{edge}:0")):
            seen.add(edge)
            edge = moved
        return edge

    return {old: last(new) for old, new in moves.items()}


def _colocated(scope: Scope) -> set[str]:
    classes = (each for node in scope.nodes if "_class" in node.attr for each in node.attr["_class"].list.s)
    return {each.decode().removeprefix("loc:@") for each in classes}


def _awaited(scope: Scope) -> set[str]:
    """The nodes that others name, other than to read them."""
    edges = (edge for node in scope.nodes for edge in node.input)
    return _colocated(scope).union(node_name(edge) for edge in edges if is_control(edge))
