"""Builds the TensorFlow nodes that replace a node or a region, from ops that TensorFlow 1.15 already had."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from slowpath.formats.tensorflow.nodes import INT32, attribute, set_constant, set_shape, tensor_values
from slowpath.formats.tensorflow.scope import Scope, is_control, node_name
from slowpath.graph.builder import Arrange, ArrayOps, Builder, NumPyOps, Sliding, Value
from slowpath.graph.view import Array, Convolution, Op, Pair, Shape, Tensor

# The op, the name of its output, its attribute for the data's type, and its attributes that are int32.
OPERATIONS = {
    "pad": ("Pad", "output", "T", ["Tpaddings"]),
    "reshape": ("Reshape", "output", "T", ["Tshape"]),
    "transpose": ("Transpose", "y", "T", ["Tperm"]),
    "crop": ("StridedSlice", "output", "T", ["Index"]),
    "take": ("GatherV2", "output", "Tparams", ["Tindices", "Taxis"]),
    "concat": ("ConcatV2", "output", "T", ["Tidx"]),
    "expand": ("ExpandDims", "output", "T", ["Tdim"]),
    "squeeze": ("Squeeze", "output", "T", []),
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
# What a function's body calls the output of an elementwise op, where that is not "activations".
OUTPUT_NAMES = {
    "BiasAdd": "output",
    **dict.fromkeys(["Add", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum"], "z"),
    **dict.fromkeys(["Sigmoid", "Tanh", "FusedBatchNorm", "FusedBatchNormV3"], "y"),
}


class TensorFlowBuilder(Builder):
    """`nodes` are those of the op's parts, in `scope`."""

    filter_layout = "HWIO"

    def __init__(self, scope: Scope, nodes: Sequence[Any], op: Op) -> None:
        self._scope, self._nodes, self._node, self._op = scope, nodes, nodes[-1], op
        self._edges = {
            tensor: edge
            for part, node in zip(op.parts, nodes, strict=True)
            for tensor, edge in zip(part.inputs, node.input, strict=False)
        }
        self._type = attribute(self._node, "T")
        self._anchor: list[str] = []

    def finish(self, result: Value) -> None:
        """The replaced node stays, as an Identity, so that its name and its readers need no change."""
        node = self._node
        node.op = "Identity"
        controls = (edge for each in self._nodes for edge in each.input if is_control(edge))
        node.input[:] = [result.ref, *dict.fromkeys(controls)]
        for key in set(node.attr) - {"T", "_output_shapes"}:
            del node.attr[key]

    def input(self, tensor: Tensor, shape: Shape) -> Value:
        edge = self._edges[tensor]
        if self._scope.function or self._anchor or tensor.dtype == "int32":
            return Value(edge, shape)
        # In a TF1 loop or branch a constant has to hang on a node of the same frame.
        node = self._add("Identity", [edge], shape, T=self._type)
        self._anchor = [f"^{node.name}"] if self._scope.has_tf1_control_flow else []
        return Value(node.name, shape)

    def integers(self, values: ArrayLike) -> Value:
        return self._constant(np.array(values, dtype=np.int32))

    def weights(self, tensor: Tensor, arrange: Arrange, repeats: int) -> Value:
        """A variable is rearranged in the graph, so it can still be trained and restored."""
        assert tensor.fixed_shape is not None
        if (stored := self._stored(tensor)) is not None:
            return self._constant(arrange(NumPyOps(), stored))
        arranged: Value = arrange(self, Value(self._edges[tensor], tensor.fixed_shape))
        return arranged

    def depthwise_filter(self, convs: Sequence[Convolution]) -> Value:
        return self._joined([conv.filter for conv in convs], lambda ops, values: values, axis=2)

    def per_channel(self, tensors: Sequence[Tensor], width: int) -> Value:
        def flatten(ops: ArrayOps, values: Any) -> Any:
            size = prod(values.shape)
            flat = values if len(values.shape) == 1 else ops.reshape(values, (size,))
            return flat if size == width else ops.take(flat, [0] * width)

        return self._joined(tensors, flatten, axis=0)

    def reverse(self, vector: Value) -> Value:
        return self.emit("reverse", [vector, self.vector([0])], vector.shape)

    def conv2d(
        self, x: Value, kernel: Value, bias: Value | None, strides: Pair, padding: str, shape: Shape
    ) -> Value:
        return self.convolve(x, kernel, bias, Sliding(strides, padding=padding), self._op, shape)

    def convolve(
        self, x: Value, kernel: Value, bias: Value | None, how: Sliding, like: Op, shape: Shape
    ) -> Value:
        assert bias is None and how.activation is None  # in TensorFlow those are the next ops
        is_dilated = how.dilations != (1, 1)
        if how.depthwise and is_dilated:
            kernel = self._with_gaps(kernel, how.dilations)
        name = "DepthwiseConv2dNative" if how.depthwise else "Conv2D"
        node = self._add(name, [x.ref, kernel.ref], shape, T=self._type)
        node.attr["strides"].list.i.extend([1, *how.strides, 1])
        node.attr["padding"].s = how.padding.encode()
        if is_dilated and not how.depthwise:
            node.attr["dilations"].list.i.extend([1, *how.dilations, 1])
        return Value(self._scope.edge(node.name), shape)

    def repeat(self, op: Op, inputs: Sequence[Value], shape: Shape) -> Value:
        node = self._add(op.type, [value.ref for value in inputs], shape)
        for key in op.stored.attr:
            if not key.startswith("_") and key != "data_format":
                node.attr[key].CopyFrom(op.stored.attr[key])
        if len(inputs) > 2:  # a batch normalization has more outputs than this one
            del node.attr["_output_shapes"]
        return Value(self._scope.edge(node.name, OUTPUT_NAMES.get(op.type, "activations")), shape)

    def emit(self, operation: str, inputs: Sequence[Value], shape: Shape, **options: Any) -> Value:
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
        for key, option in options.items():
            if isinstance(option, int):
                node.attr[key].i = option
            else:
                node.attr[key].list.i.extend(option)
        return Value(self._scope.edge(node.name, output), shape)

    def _stored(self, tensor: Tensor) -> Array | None:
        node = self._scope.by_name.get(node_name(self._edges[tensor]))
        while node is not None and node.op in ("Identity", "ExpandDims", "Reshape", "Enter"):
            node = self._scope.by_name.get(node_name(node.input[0]))
        if node is None or node.op != "Const":
            return None
        return tensor_values(attribute(node, "value")).reshape(tensor.fixed_shape or ())

    def _joined(self, tensors: Sequence[Tensor], arrange: Arrange, axis: int) -> Value:
        stored = [values for tensor in tensors if (values := self._stored(tensor)) is not None]
        if len(stored) == len(tensors):
            return self._constant(np.concatenate([arrange(NumPyOps(), each) for each in stored], axis))
        return self.concat([self.weights(tensor, arrange, 1) for tensor in tensors], axis)

    def _with_gaps(self, kernel: Value, dilations: Pair) -> Value:
        """Zeros between the taps. Without oneDNN, the depthwise kernel for CPUs takes no dilation."""
        for axis, rate in enumerate(dilations):
            taps = kernel.shape[axis] or 1
            if rate > 1 and taps > 1:
                rows = [taps if at % rate else at // rate for at in range((taps - 1) * rate + 1)]
                kernel = self.take(
                    self.pad(kernel, [(0, int(each == axis)) for each in range(4)]), rows, axis
                )
        return kernel

    def _constant(self, values: Array) -> Value:
        node = self._add("Const", list(self._anchor), values.shape)
        set_constant(node, values)
        return Value(self._scope.edge(node.name), values.shape)

    def _add(self, op: str, inputs: list[str], shape: Shape, **types: int) -> Any:
        node = self._scope.add(f"{self._node.name}/{op}", op, inputs, **types)
        node.device = self._node.device
        set_shape(node.attr["_output_shapes"].list.shape.add(), shape)
        return node
