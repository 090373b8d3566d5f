"""Cancels the transposes in a GraphDef.

New nodes go beside the old ones, which are dropped once nothing reads them. So what the signature's view does
not show, such as another signature or a training graph, goes on working.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slowpath.formats.tensorflow.conv_folds import as_bias_add, fold_pad
from slowpath.formats.tensorflow.nodes import INT32, TYPE_CODES, set_constant, set_shape
from slowpath.formats.tensorflow.scope import Scope, is_control, node_name, scopes_of
from slowpath.graph.layout import op_types
from slowpath.graph.layout.apply import apply_plan
from slowpath.graph.layout.orders import Order, reordered
from slowpath.graph.layout.plan import plan_layouts
from slowpath.graph.view import Array, Graph, Op, Shape, Tensor

# A tensor from one of these can change while it is being read.
REFERENCES = ("Variable", "Assign", "Ref", "Scatter", "Apply", "TemporaryVariable")
BATCH_NORM_OUTPUTS = ("y", "batch_mean", "batch_variance", *(f"reserve_space_{at}" for at in (1, 2, 3)))


def cancel_transposes(
    graph_def: Any, graph: Graph, named_outside: Collection[str], fed: Collection[str], is_frozen: bool
) -> bool:
    """`graph` is a view of the same file, and `fed` names the nodes that any signature feeds."""
    scopes = scopes_of(graph_def)
    editors: dict[str, _Editor] = {}
    for op in graph.ops:
        name = op.ref[0]
        if name not in editors:
            editors[name] = _Editor(scopes[name], () if name else named_outside)
        editors[name].learn_edges(op)

    fed_refs = {("", name) for name in fed}

    def is_pinned(op: Op) -> bool:
        nearby = (op, *(tensor.producer for tensor in op.inputs))
        return any(each and each.ref in fed_refs for each in nearby) or editors[op.ref[0]].is_pinned(op)

    plans = plan_layouts(graph, is_pinned=is_pinned)
    for plan in plans:
        edits = editors[plan.network.ops[0].ref[0]]
        apply_plan(plan, edits)
        edits.finish([op for op in plan.network.ops if op.conv and not is_pinned(op)], is_frozen)
    return bool(plans)


@dataclass(frozen=True)
class _Value:
    edge: str
    dtype: str
    shape: Shape | None


class _Editor:
    def __init__(self, scope: Scope, named_outside: Collection[str]) -> None:
        self._scope, self._named_outside = scope, named_outside
        self._spellings: dict[Tensor, set[str]] = defaultdict(set)
        results = scope.function.ret.values() if scope.function else ()
        edges = [*(edge for node in scope.nodes for edge in node.input), *results]
        # In a function, an edge also holds the name that the node's op gives to its output.
        self._output_names = {node_name(edge): edge.split(":")[1] for edge in edges if edge.count(":") == 2}
        self._held = {node_name(edge) for edge in edges if is_control(edge)}
        colocations = (
            each for node in scope.nodes if "_class" in node.attr for each in node.attr["_class"].list.s
        )
        self._held |= {each.decode().removeprefix("loc:@") for each in colocations}
        self._has_tf1_control_flow = any(node.op == "Switch" for node in scope.nodes)
        self._moves: dict[str, str] = {}
        self._anchors: dict[str, str] = {}  # for each retired node, one before it that stays
        self._droppable: set[str] = set()
        self._added: set[str] = set()
        self._node: Any = None

    def learn_edges(self, op: Op) -> None:
        edges = (edge for edge in self._node_of(op).input if not is_control(edge))
        for tensor, edge in zip(op.inputs, edges, strict=False):
            self._spellings[tensor].add(edge if self._scope.function else edge.removesuffix(":0"))

    def is_pinned(self, op: Op) -> bool:
        node = self._node_of(op)
        is_whole_output = node.name in self._named_outside and len(op.outputs) > 1
        return (
            is_whole_output
            or node.name in self._held
            or any(map(is_control, node.input))
            or any(tensor.dtype not in TYPE_CODES for tensor in (*op.inputs, *op.outputs))
            # Without the ops' definitions, the view takes two outputs of one node for the same tensor.
            or any(len(self._spellings[tensor]) > 1 for tensor in (*op.inputs, *op.outputs))
            or any(each.producer and each.producer.type.startswith(REFERENCES) for each in op.inputs)
        )

    def retire(self, op: Op) -> None:
        self._node = self._node_of(op)
        self._droppable.add(self._node.name)
        source = node_name(self._node.input[0])
        self._anchors[self._node.name] = self._anchors.get(source, source)

    def existing(self, tensor: Tensor) -> _Value:
        if self._spellings[tensor]:
            return _Value(min(self._spellings[tensor]), tensor.dtype, tensor.shape)
        assert tensor.producer is not None
        op = tensor.producer
        return _Value(self._edge(op, op.ref[1], op.outputs.index(tensor)), tensor.dtype, tensor.shape)

    def constant(self, values: Array, like: Tensor | None = None) -> _Value:
        # In a TensorFlow 1 loop a constant has to hang on a node of the same frame.
        anchor = [f"^{self._anchors[self._node.name]}"] if self._has_tf1_control_flow else []
        node = self._add("Const", anchor, [values.shape])
        set_constant(node, values)
        return _Value(self._scope.edge(node.name), values.dtype.name, values.shape)

    def transpose(self, x: _Value, order: Order) -> _Value:
        shape = None if x.shape is None else reordered(x.shape, order)
        return self._emit("Transpose", x, [order], shape, "y", T=TYPE_CODES[x.dtype], Tperm=INT32)

    def with_leading_axis(self, x: _Value) -> _Value:
        shape = None if x.shape is None else (1, *x.shape)
        return self._emit("ExpandDims", x, [0], shape, "output", T=TYPE_CODES[x.dtype], Tdim=INT32)

    def take(self, x: _Value, rows: Order) -> _Value:
        types = {"Tparams": TYPE_CODES[x.dtype], "Tindices": INT32, "Taxis": INT32}
        return self._emit("GatherV2", x, [rows, 0], x.shape, "output", **types)

    def unpack(self, op: Op, x: _Value) -> _Value:
        if op.type != "Cast":
            return x
        return self._copy(op, [x], [x.shape], {})[0]

    def copy(
        self, op: Op, inputs: Sequence[_Value], orders: Sequence[Order], options: Mapping[str, Any]
    ) -> list[_Value]:
        outputs = zip(op.outputs, orders, strict=True)
        shapes = [None if each.shape is None else reordered(each.shape, order) for each, order in outputs]
        return self._copy(op, inputs, shapes, options)

    def replace(self, tensor: Tensor, x: _Value) -> None:
        node = self._node
        if node.name not in self._named_outside:
            edge = self.existing(tensor).edge
            self._moves[edge if ":" in edge else f"{edge}:0"] = x.edge
            return
        self._droppable.update(edge for edge in map(node_name, node.input) if self._is_helper(edge))
        node.op, node.input[:] = "Identity", [x.edge]
        for key in set(node.attr) - {"_output_shapes"}:
            del node.attr[key]
        node.attr["T"].type = TYPE_CODES[tensor.dtype]

    def finish(self, convolutions: Sequence[Op], is_frozen: bool) -> None:
        self._scope.redirect(self._moves, self._scope.nodes)
        for op in convolutions:
            fold_pad(self._scope, op, self._added)
        by_name = {op.ref[1]: op for op in convolutions}
        sums = [
            name
            for name in sorted(self._added)
            if as_bias_add(self._scope, self._scope.by_name[name], by_name)
        ]
        if self._scope.function:
            self._scope.redirect({f"{name}:z:0": f"{name}:output:0" for name in sums}, self._scope.nodes)
        if self._has_tf1_control_flow and not is_frozen:
            return  # the SavedModel's collections list every node of a loop or branch

        self._droppable |= self._added

        def may_go(node: Any) -> bool:
            is_ours = node.name in self._droppable or self._is_helper(node.name)
            return is_ours and node.name not in self._named_outside and node.name not in self._held

        self._scope.drop_unread(self._droppable, may_go)

    def _is_helper(self, name: str) -> bool:
        node = self._scope.by_name.get(name)
        return node is not None and (node.op == "Const" or node.op in op_types.UNPACKING)

    def _node_of(self, op: Op) -> Any:
        return self._scope.by_name[op.ref[1]]

    def _edge(self, op: Op, name: str, port: int) -> str:
        """An output of the node `name`, which is `op` or a copy of it."""
        if not self._scope.function:
            return f"{name}:{port}" if port else name
        if op.type.startswith("FusedBatchNorm"):
            return f"{name}:{BATCH_NORM_OUTPUTS[port]}:0"
        return f"{name}:{self._output_names[op.ref[1]]}:{port}"

    def _copy(
        self, op: Op, inputs: Sequence[_Value], shapes: Sequence[Shape | None], options: Mapping[str, Any]
    ) -> list[_Value]:
        original = self._node_of(op)
        node = self._add(op.type, [each.edge for each in inputs], shapes)
        for key in set(original.attr) - {"_output_shapes", "_class"}:
            node.attr[key].CopyFrom(original.attr[key])
        for key, value in options.items():
            if isinstance(value, str):
                node.attr[key].s = value.encode()
            else:
                node.attr[key].i = value
        outputs = enumerate(zip(op.outputs, shapes, strict=True))
        return [_Value(self._edge(op, node.name, port), each.dtype, shape) for port, (each, shape) in outputs]

    def _emit(
        self, op: str, x: _Value, arguments: Sequence[Any], shape: Shape | None, output: str, **types: int
    ) -> _Value:
        constants = [self.constant(np.array(each, np.int32)).edge for each in arguments]
        node = self._add(op, [x.edge, *constants], [shape], **types)
        return _Value(self._scope.edge(node.name, output), x.dtype, shape)

    def _add(self, op: str, inputs: list[str], shapes: Sequence[Shape | None], **types: int) -> Any:
        node = self._scope.add(f"{self._node.name}/{op}", op, inputs, **types)
        node.device = self._node.device
        for shape in shapes if None not in shapes else ():
            set_shape(node.attr["_output_shapes"].list.shape.add(), shape)
        self._added.add(node.name)
        return node
