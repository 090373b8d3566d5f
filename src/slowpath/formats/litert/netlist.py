"""One subgraph as ops and wires that can be matched and rebuilt, for edits that span several ops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from slowpath.formats.litert.builder import new_operator
from slowpath.formats.litert.flatbuffer import TYPE_CODES, TYPE_NAMES, has_data, items, op_type, stored_values
from slowpath.formats.litert.reader import ACTIVATIONS
from slowpath.graph.view import Array, Pair, Shape

# The ops that can be added, by the name of their options. None has an effect beyond its output.
OPTIONS = {
    "ADD": "Add",
    "BATCH_MATMUL": "BatchMatMul",
    "CONV_2D": "Conv2D",
    "FULLY_CONNECTED": "FullyConnected",
    "GATHER": "Gather",
    "LEAKY_RELU": "LeakyRelu",
    "PAD": "Pad",
    "PRELU": None,
    "RELU": None,
    "RELU6": None,
    "RELU_N1_TO_1": None,
    "RESHAPE": None,
    "SQUARE": "Square",
    "STRIDED_SLICE": "StridedSlice",
    "TRANSPOSE": "Transpose",
}
PURE = {*OPTIONS, "ABS", "DEQUANTIZE", "DIV", "MAXIMUM", "MEAN", "MINIMUM", "MUL", "NEG", "PACK"}
PURE |= {"CONCATENATION", "REDUCE_PROD", "SHAPE", "SQUARED_DIFFERENCE", "SUB"}
VALID = schema.Padding.VALID


@dataclass(eq=False, repr=False)
class Wire:
    """A tensor. It `escapes` if the subgraph takes or returns it, or a signature names it."""

    index: int
    shape: Shape
    dtype: str
    producer: Node | None = None
    readers: Counter[Node] = field(default_factory=Counter)
    escapes: bool = False

    @property
    def has_one_use(self) -> bool:
        return len(self.readers) == 1 and self.readers.total() == 1 and not self.escapes

    def made_by(self, *types: str) -> Node | None:
        return self.producer if self.producer and self.producer.type in types else None


@dataclass(eq=False, repr=False)
class Node:
    """An op. An optional input that is left out has the index -1."""

    type: str
    stored: Any
    inputs: list[Wire]
    outputs: list[Wire]
    is_removed: bool = False

    @property
    def output(self) -> Wire:
        return self.outputs[0]

    @property
    def activation(self) -> str | None:
        code = self.option("fusedActivationFunction", 0)
        return ACTIVATIONS[code] if code else None

    @property
    def pads_to_same(self) -> bool:
        return bool(self.option("padding") == schema.Padding.SAME)

    def option(self, name: str, default: Any = None) -> Any:
        return getattr(self.stored.builtinOptions, name, default)


# Looks at one op, and returns a wire that holds the same values as its output, or None to leave it.
Pattern = Callable[["Netlist", Node], Wire | None]


class Netlist:
    def __init__(self, model: Any, number: int) -> None:
        self._model, self._subgraph = model, model.subgraphs[number]
        self._tensors = self._subgraph.tensors = items(self._subgraph.tensors)
        wires = {index: self._wire(index) for index in range(len(self._tensors))} | {-1: Wire(-1, (), "")}
        signatures = [each for each in items(model.signatureDefs) if each.subgraphIndex == number]
        named = [entry.tensorIndex for each in signatures for entry in items(each.outputs)]
        for index in items(self._subgraph.inputs) + items(self._subgraph.outputs) + named:
            wires[index].escapes = True
        self._nodes: dict[Node, None] = {}  # in the order that they run
        self.unread: set[int] = set()
        for stored in items(self._subgraph.operators):
            inputs, outputs = ([wires[at] for at in items(side)] for side in (stored.inputs, stored.outputs))
            self._link(Node(op_type(model.operatorCodes[stored.opcodeIndex]), stored, inputs, outputs))

    def sweep(self, pattern: Pattern) -> int:
        """Offer each op with one float32 output to `pattern`, in order. Returns how many it replaced."""
        pending, self._nodes, replaced = self._nodes, {}, 0
        for node in pending:
            if node.is_removed or node in self._nodes:
                continue
            is_plain = [each.dtype for each in node.outputs] == ["float32"]
            result = pattern(self, node) if is_plain else None
            if result is None:
                self._nodes[node] = None
            else:
                self._replace(node, result)
                replaced += 1
        self._nodes = {node: None for node in self._nodes if not node.is_removed}
        for node in self._nodes:
            node.stored.inputs = [each.index for each in node.inputs]
            node.stored.outputs = [each.index for each in node.outputs]
        self._subgraph.operators = [node.stored for node in self._nodes]
        return replaced

    def values(self, wire: Wire) -> Array | None:
        """A constant's values. Float16 weights count; quantized and sparse ones do not."""
        if (unpacks := wire.made_by("DEQUANTIZE")) and unpacks.inputs[0].dtype == "float16":
            packed = self.values(unpacks.inputs[0])
            return None if packed is None else packed.astype(np.float32)
        if wire.dtype not in ("float16", "float32", "int32", "int64") or wire.producer or wire.escapes:
            return None
        stored = self._tensors[wire.index]
        if not has_data(self._model, stored) or stored.sparsity or stored.isVariable:
            return None
        return stored_values(self._model, stored)

    def constant(self, values: Any, dtype: str = "float32") -> Wire:
        array = np.asarray(values, dtype, order="C")
        self._model.buffers.append(schema.BufferT(data=array.reshape(-1).view(np.uint8)))
        return self._new_wire(array.shape, dtype, len(self._model.buffers) - 1)

    def add(self, name: str, inputs: Sequence[Wire], shape: Shape, version: int = 1, **options: Any) -> Wire:
        """A float32 op, placed before the op that is being replaced. Options have the schema's names."""
        stored_options = getattr(schema, f"{OPTIONS[name]}OptionsT")(**options) if OPTIONS[name] else None
        stored = new_operator(self._model, name, version, stored_options, [], [])
        node = Node(name, stored, list(inputs), [self._new_wire(shape, "float32")])
        self._link(node)
        return node.output

    def reshape(self, x: Wire, *shape: int | None) -> Wire:
        """The first size is left to the runtime even if it is fixed, as callers resize such batches too."""
        if x.shape == shape:
            return x
        return self.add("RESHAPE", [x, self.constant([-1, *shape[1:]], "int32")], shape)

    def transpose(self, x: Wire, *order: int) -> Wire:
        if list(order) == sorted(order):
            return x
        inputs, shape = [x, self.constant(order, "int32")], tuple(x.shape[axis] for axis in order)
        return self.add("TRANSPOSE", inputs, shape, version={5: 4, 6: 6}.get(len(order), 1))

    def padded(self, x: Wire, *amounts: Pair) -> Wire:
        if not any(map(any, amounts)):
            return x
        shape = tuple(size and size + sum(amount) for size, amount in zip(x.shape, amounts, strict=True))
        return self.add("PAD", [x, self.constant(amounts, "int32")], shape)

    def cropped(self, x: Wire, shape: Shape) -> Wire:
        """The start of every axis but the first, which is kept whole."""
        if x.shape[1:] == shape[1:]:
            return x
        begin, end, strides = [0] * len(shape), [0, *shape[1:]], [1] * len(shape)
        bounds = [self.constant(each, "int32") for each in (begin, end, strides)]
        return self.add("STRIDED_SLICE", [x, *bounds], shape, beginMask=1, endMask=1)

    def brought_forward(self, node: Node) -> Wire:
        """The output of an op whose inputs are ready, moved ahead of the op being replaced."""
        self._nodes.setdefault(node)
        return node.output

    def rewire(self, node: Node, position: int, wire: Wire) -> None:
        before, node.inputs[position] = node.inputs[position], wire
        wire.readers[node] += 1
        self._release(node, [before])

    def _replace(self, node: Node, result: Wire) -> None:
        """The output keeps its name and index, unless an older wire takes over its readers."""
        output = node.output
        if result.producer and not (result.readers or result.escapes):
            result.producer.outputs, output.producer = [output], result.producer
            self.unread.add(result.index)
        elif output.escapes:
            zero = self.constant(0)
            return self._replace(node, self.add("ADD", [result, zero], output.shape))
        else:
            for reader, uses in output.readers.items():
                reader.inputs = [result if each is output else each for each in reader.inputs]
                result.readers[reader] += uses
            self.unread.add(output.index)
        node.is_removed = True
        self._release(node, node.inputs)

    def _release(self, reader: Node, wires: Sequence[Wire]) -> None:
        """Whatever only `reader` needed goes with it."""
        pending = [(reader, wire) for wire in wires]
        while pending:
            reader, wire = pending.pop()
            wire.readers[reader] -= 1
            if not wire.readers[reader]:
                del wire.readers[reader]
            source = wire.producer
            if wire.readers or wire.escapes or wire.index < 0 or (source and source.type not in PURE):
                continue
            self.unread.add(wire.index)
            if source:
                source.is_removed = True
                pending += [(source, each) for each in source.inputs]

    def _link(self, node: Node) -> None:
        for wire in node.inputs:
            wire.readers[node] += 1
        for wire in node.outputs:
            wire.producer = node
        self._nodes[node] = None

    def _new_wire(self, shape: Shape, dtype: str, buffer: int = 0) -> Wire:
        stored = schema.TensorT([1 if size is None else size for size in shape], TYPE_CODES[dtype], buffer)
        stored.name, stored.hasRank = f"streamlined_{len(self._tensors)}", True
        if None in shape:
            stored.shapeSignature = [-1 if size is None else size for size in shape]
        self._tensors.append(stored)
        return Wire(len(self._tensors) - 1, shape, dtype)

    def _wire(self, index: int) -> Wire:
        stored = self._tensors[index]
        sizes = items(stored.shapeSignature) or items(stored.shape)
        return Wire(
            index, tuple(None if size < 0 else size for size in sizes), TYPE_NAMES.get(stored.type, "")
        )
