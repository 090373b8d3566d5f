"""Cancels the transposes in a .tflite's object tree."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from slowpath.formats.litert import editor, versions
from slowpath.formats.litert.builder import new_operator
from slowpath.formats.litert.flatbuffer import TYPE_CODES, TYPE_NAMES, items, text
from slowpath.graph.layout import op_types
from slowpath.graph.layout.apply import apply_plan
from slowpath.graph.layout.orders import Order, reordered
from slowpath.graph.layout.plan import plan_layouts
from slowpath.graph.view import Array, Graph, Op, Tensor

TRANSPOSABLE = {"float32", "int8", "uint8", "int16", "int32", "int64", "bool"}
HIGHEST_RANK = 6
RANK_VERSIONS = {5: 4, 6: 6}  # of TRANSPOSE


def cancel_transposes(model: Any, graph: Graph) -> bool:
    """`graph` is a view of the same file. False if there was nothing to gain."""
    outputs = {(number, at) for number, each in enumerate(model.subgraphs) for at in items(each.outputs)}
    outputs |= {
        (way.subgraphIndex, at.tensorIndex) for way in items(model.signatureDefs) for at in items(way.outputs)
    }
    exposed = {tensor for op in graph.ops for tensor in op.outputs if tensor.ref in outputs}
    plans = plan_layouts(graph, exposed, lambda op: _is_pinned(model, op))
    before = versions.needed_release(model)
    for plan in plans:
        edits = _Editor(model, model.subgraphs[plan.network.ops[0].ref[0]], exposed)
        apply_plan(plan, edits)
        edits.finish()
    editor.drop_unused_codes(model)
    if (after := versions.needed_release(model)) > before:
        versions.declare_release(model, after)
    return bool(plans)


def _is_pinned(model: Any, op: Op) -> bool:
    def is_awkward(tensor: Tensor) -> bool:
        stored = model.subgraphs[tensor.ref[0]].tensors[tensor.ref[1]]
        may_have_any_rank = not (tensor.shape or stored.hasRank or tensor.is_constant)
        is_packed = stored.sparsity or (tensor.quantization and tensor.quantization.per_channel)
        is_transposable = tensor.dtype in TRANSPOSABLE and len(tensor.shape or ()) <= HIGHEST_RANK
        return bool(stored.isVariable or may_have_any_rank or is_packed or not is_transposable)

    if (
        op.type in op_types.TRANSPOSES
        and op.inputs
        and op.inputs[0].quantization != op.outputs[0].quantization
    ):
        return True
    return op.custom or any(map(is_awkward, (*op.inputs, *op.outputs)))


class _Editor:
    """A tensor is its index."""

    def __init__(self, model: Any, subgraph: Any, exposed: set[Tensor]) -> None:
        self._model, self._subgraph, self._tensors, self._exposed = model, subgraph, subgraph.tensors, exposed
        self._originals, self._first_new = subgraph.operators, len(subgraph.tensors)
        self._in_place_of: dict[int, list[Any]] = defaultdict(list)
        self._added: list[Any] = []
        self._renamed: dict[int, int] = {}
        self._integers: dict[tuple[str, tuple[int, ...], bytes], int] = {}
        self._suspects: set[int] = set()

    def retire(self, op: Op) -> None:
        self._added = self._in_place_of[op.ref[1]]
        self._suspects.update(tensor.ref[1] for tensor in (*op.inputs, *op.outputs))

    def existing(self, tensor: Tensor) -> int:
        return int(tensor.ref[1])

    def constant(self, values: Array, like: Tensor | None = None) -> int:
        if like:
            return self._stored(values, self._tensors[like.ref[1]].quantization)
        key = (values.dtype.name, values.shape, values.tobytes())
        if key not in self._integers:
            self._integers[key] = self._stored(values, None)
        return self._integers[key]

    def transpose(self, x: int, order: Order) -> int:
        dtype = TYPE_NAMES[self._tensors[x].type]
        version = max(
            3 if dtype == "bool" else versions.op_version("TRANSPOSE", dtype),
            RANK_VERSIONS.get(len(order), 1),
        )
        inputs = [x, self.constant(np.array(order, np.int32))]
        return self._operator("TRANSPOSE", version, schema.TransposeOptionsT(), inputs, self._like(x, order))

    def with_leading_axis(self, x: int) -> int:
        result = self._like(x)
        stored = self._tensors[result]
        stored.shape, stored.shapeSignature = (
            [1, *stored.shape],
            stored.shapeSignature and [1, *stored.shapeSignature],
        )
        return self._operator("EXPAND_DIMS", 1, None, [x, self.constant(np.array(0, np.int32))], result)

    def take(self, x: int, rows: Order) -> int:
        inputs = [x, self.constant(np.array(rows, np.int32))]
        return self._operator("GATHER", 1, schema.GatherOptionsT(), inputs, self._like(x))

    def unpack(self, op: Op, x: int) -> int:
        [result] = self.copy(op, [x], [()], {})
        self._tensors[result].shape, self._tensors[result].shapeSignature = self._tensors[x].shape, None
        return result

    def copy(
        self, op: Op, inputs: Sequence[int], orders: Sequence[Order], options: Mapping[str, Any]
    ) -> list[int]:
        copied = copy.copy(self._originals[op.ref[1]])
        outputs = [self._like(each.ref[1], order) for each, order in zip(op.outputs, orders, strict=True)]
        copied.inputs, copied.outputs = list(inputs), outputs
        copied.builtinOptions = copy.copy(copied.builtinOptions)
        for name, value in options.items():
            first, *rest = name.split("_")
            setattr(copied.builtinOptions, first + "".join(map(str.title, rest)), value)
        self._added.append(copied)
        return list(outputs)

    def replace(self, tensor: Tensor, x: int) -> None:
        if tensor not in self._exposed:
            self._renamed[tensor.ref[1]] = x
            return
        # An output keeps its index and its name, so the op that makes `x` writes it there.
        if x in self._renamed or not self._is_inner(x):
            x = self.transpose(x, tuple(range(len(tensor.shape or ()))))
        self._renamed[x] = tensor.ref[1]
        self._suspects.add(x)

    def finish(self) -> None:
        def final(index: int) -> int:
            while index in self._renamed:
                index = self._renamed[index]
            return index

        operators = [op for at, old in enumerate(self._originals) for op in self._in_place_of.get(at, [old])]
        for op in operators:
            op.inputs, op.outputs = (list(map(final, items(side))) for side in (op.inputs, op.outputs))
        self._subgraph.operators = operators
        editor.drop_unread(self._model, self._subgraph, self._suspects)

    def _is_inner(self, index: int) -> bool:
        return index >= self._first_new or index in self._inner

    @cached_property
    def _inner(self) -> set[int]:
        written = {index for op in self._originals for index in items(op.outputs)}
        return written - {tensor.ref[1] for tensor in self._exposed}

    def _like(self, index: int, order: Order = ()) -> int:
        stored = copy.copy(self._tensors[index])
        stored.name, stored.buffer = f"{text(stored.name).split(';')[0]}/layout_{len(self._tensors)}", 0
        stored.shape = list(reordered(items(stored.shape), order))
        stored.shapeSignature = (
            list(reordered(free, order)) if (free := items(stored.shapeSignature)) else None
        )
        self._tensors.append(stored)
        return len(self._tensors) - 1

    def _stored(self, values: Array, quantization: Any) -> int:
        buffers = self._model.buffers
        buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        name, code = f"layout_{len(self._tensors)}", TYPE_CODES[values.dtype.name]
        self._tensors.append(
            schema.TensorT(list(values.shape), code, len(buffers) - 1, name, quantization, hasRank=True)
        )
        return len(self._tensors) - 1

    def _operator(self, name: str, version: int, options: Any, inputs: list[int], output: int) -> int:
        self._added.append(new_operator(self._model, name, version, options, inputs, [output]))
        return output
