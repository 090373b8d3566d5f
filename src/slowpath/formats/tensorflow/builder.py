"""Builds the TensorFlow nodes that replace one node, from ops that TensorFlow 1.15 already had."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from slowpath.formats.tensorflow.nodes import INT32, attribute, set_constant, set_shape, tensor_values
from slowpath.formats.tensorflow.scope import Scope, is_control, node_name
from slowpath.graph.builder import Arrange, Builder, NumPyOps, Value
from slowpath.graph.view import Array, Op, Pair, Shape, Tensor

# The op, the name of its output, its attribute for the data's type, and its attributes that are int32.
OPERATIONS = {
    "pad": ("Pad", "output", "T", ["Tpaddings"]),
    "reshape": ("Reshape", "output", "T", ["Tshape"]),
    "transpose": ("Transpose", "y", "T", ["Tperm"]),
    "crop": ("StridedSlice", "output", "T", ["Index"]),
    "take": ("GatherV2", "output", "Tparams", ["Tindices", "Taxis"]),
    "times": ("Mul", "z", "T", []),
    "plus": ("AddV2", "z", "T", []),
    "sum": ("Sum", "output", "T", ["Tidx"]),
    "matmul": ("MatMul", "product", "T", []),
    "batch_matmul": ("BatchMatMulV2", "output", "T", []),
    "part_of_vector": ("Slice", "output", None, ["T", "Index"]),
    "join_vectors": ("ConcatV2", "output", None, ["T", "Tidx"]),
    "shape": ("Shape", "output", "T", ["out_type"]),
    "reverse": ("ReverseV2", "output", None, ["T", "Tidx"]),
    "pair_up": ("Pack", "output", None, ["T"]),
    "add": ("Add", "z", None, ["T"]),
    "subtract": ("Sub", "z", None, ["T"]),
    "multiply": ("Mul", "z", None, ["T"]),
    "divide": ("FloorDiv", "z", None, ["T"]),
    "maximum": ("Maximum", "z", None, ["T"]),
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

    def integers(self, values: ArrayLike) -> Value:
        return self._constant(np.array(values, dtype=np.int32))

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

    def reverse(self, vector: Value) -> Value:
        return self.emit("reverse", [vector, self.vector([0])], vector.shape)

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
        name, output, data_type, index_types = OPERATIONS[operation]
        types = dict.fromkeys(index_types, INT32) | ({data_type: self._type} if data_type else {})
        node = self._add(name, [value.ref for value in inputs], shape, **types)
        if name == "Pack":
            node.attr["N"].i, node.attr["axis"].i = len(inputs), 1
        if name == "ConcatV2":
            node.attr["N"].i = len(inputs) - 1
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
