"""Builds the TensorFlow nodes that replace one node, from ops that TensorFlow 1.15 already had."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from slowpath.formats.tensorflow.nodes import INT32, attribute, set_constant, set_shape, tensor_values
from slowpath.formats.tensorflow.scope import Scope, is_control, node_name
from slowpath.graph.builder import Arrange, Builder, NumPyOps, Value
from slowpath.graph.view import Array, Op, Pair, Shape, Tensor

# The op, the name of its output, and its attribute for the type of its index arguments.
OPERATIONS = {
    "pad": ("Pad", "output", "Tpaddings"),
    "reshape": ("Reshape", "output", "Tshape"),
    "transpose": ("Transpose", "y", "Tperm"),
    "crop": ("StridedSlice", "output", "Index"),
    "reverse": ("StridedSlice", "output", "Index"),
    "shape": ("Shape", "output", "out_type"),
    "add": ("Add", "z", None),
    "subtract": ("Sub", "z", None),
    "multiply": ("Mul", "z", None),
    "divide": ("FloorDiv", "z", None),
    "maximum": ("Maximum", "z", None),
}


class TensorFlowBuilder(Builder):
    filter_layout = "HWIO"

    def __init__(self, scope: Scope, node: Any, op: Op) -> None:
        self._scope, self._node, self._op = scope, node, op
        self._type = attribute(node, "T")
        self._anchor: list[str] = []

    def finish(self, result: Value) -> None:
        """The replaced node stays, as an Identity, so that its name and its readers need no change."""
        node = self._node
        node.op = "Identity"
        node.input[:] = [result.ref, *filter(is_control, node.input)]
        for key in set(node.attr) - {"T", "_output_shapes"}:
            del node.attr[key]

    def input(self, tensor: Tensor, shape: Shape) -> Value:
        edge = self._edge_of(tensor)
        if self._scope.function or self._anchor or tensor.dtype == "int32":
            return Value(edge, shape)
        # In a TF1 loop or branch a constant has to hang on a node of the same frame.
        node = self._add("Identity", [edge], shape, T=self._type)
        self._anchor = [f"^{node.name}"] if self._in_tf1_control_flow() else []
        return Value(node.name, shape)

    def vector(self, items: Sequence[int]) -> Value:
        return self._constant(np.array(items, dtype=np.int32))

    def matrix(self, rows: Sequence[Pair]) -> Value:
        return self._constant(np.array(rows, dtype=np.int32))

    def weights(self, tensor: Tensor, arrange: Arrange, repeats: int) -> Value:
        """A variable is rearranged in the graph, so it can still be trained and restored."""
        assert tensor.fixed_shape is not None
        node = self._scope.by_name.get(node_name(self._edge_of(tensor)))
        while node is not None and node.op in ("Identity", "ExpandDims", "Reshape", "Enter"):
            node = self._scope.by_name.get(node_name(node.input[0]))
        if node is not None and node.op == "Const":
            stored = tensor_values(attribute(node, "value")).reshape(tensor.fixed_shape)
            return self._constant(arrange(NumPyOps(), stored))
        arranged: Value = arrange(self, Value(self._edge_of(tensor), tensor.fixed_shape))
        return arranged

    def take(self, x: Value, rows: Sequence[int]) -> Value:
        shape = (len(rows), *x.shape[1:])
        inputs = [x.ref, self.vector(rows).ref, self._constant(np.array(0, dtype=np.int32)).ref]
        node = self._add("GatherV2", inputs, shape, Tparams=self._type, Tindices=INT32, Taxis=INT32)
        return Value(self._scope.edge(node.name), shape)

    def conv2d(
        self, x: Value, kernel: Value, bias: Value | None, strides: Pair, padding: str, shape: Shape
    ) -> Value:
        assert bias is None  # in TensorFlow that is the next op
        node = self._add("Conv2D", [x.ref, kernel.ref], shape, T=self._type)
        node.attr["strides"].list.i.extend([1, *strides, 1])
        node.attr["padding"].s = padding.encode()
        return Value(self._scope.edge(node.name), shape)

    def emit(self, operation: str, inputs: Sequence[Value], shape: Shape) -> Value:
        if operation == "subtract_to_zero":
            return self.arithmetic("maximum", self.emit("subtract", inputs, shape), [0])
        name, output, index_type = OPERATIONS[operation]
        types = {"T": self._type, index_type: INT32} if index_type else {"T": INT32}
        if operation == "reverse":
            types["T"] = INT32
        node = self._add(name, [value.ref for value in inputs], shape, **types)
        if name == "StridedSlice":
            node.attr["begin_mask"].i = node.attr["end_mask"].i = 1
        return Value(self._scope.edge(node.name, output), shape)

    def _edge_of(self, tensor: Tensor) -> str:
        return str(self._node.input[self._op.inputs.index(tensor)])

    def _in_tf1_control_flow(self) -> bool:
        return any(node.op == "Switch" for node in self._scope.nodes)

    def _constant(self, values: Array) -> Value:
        node = self._add("Const", list(self._anchor), values.shape)
        set_constant(node, values)
        return Value(self._scope.edge(node.name), values.shape)

    def _add(self, op: str, inputs: list[str], shape: Shape, **types: int) -> Any:
        node = self._scope.add(f"{self._node.name}/{op}", op, inputs, **types)
        node.device = self._node.device
        set_shape(node.attr["_output_shapes"].list.shape.add(), shape)
        return node
