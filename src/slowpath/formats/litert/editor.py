"""Edits to a .tflite's object tree: replace ops, or cut one out."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from slowpath.formats.cutting import value_when_cut
from slowpath.formats.litert.builder import LiteRTBuilder
from slowpath.formats.litert.flatbuffer import items, op_type, text
from slowpath.formats.model import shape_or_refuse
from slowpath.graph.builder import Lowering
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Array, Kind, Op, Tensor, is_float
from slowpath.results.errors import Reason, Refusal

# What computes an op's shape argument or unpacks its weights. Safe to drop once nothing reads it.
PURE_HELPERS = {
    "ADD",
    "CAST",
    "CONCATENATION",
    "DEQUANTIZE",
    "MUL",
    "PACK",
    "QUANTIZE",
    "RESHAPE",
    "SHAPE",
    "STRIDED_SLICE",
}


# Metadata that the runtime obeys, and that counts on the places of the ops or the lifetimes of the tensors.
PINS_THE_OPS = {"model_control_dependencies", "OfflineMemoryAllocation"}


def require_movable_ops(model: Any) -> None:
    if pins := sorted({text(entry.name) for entry in items(model.metadata)} & PINS_THE_OPS):
        raise Refusal(Reason.FORMAT, f"Its {pins[0]} metadata holds only while the ops stay as they are.")


def replace_ops(model: Any, lowerings: Mapping[Op, Lowering]) -> None:
    """Every tensor keeps its index, as callers may hold on to those."""
    for number, subgraph in enumerate(model.subgraphs):
        chosen = {op.ref[1]: op for op in lowerings if op.ref[0] == number}
        if not chosen:
            continue
        operators, orphans, known, has_flex = [], set(), len(subgraph.tensors), _has_flex(model)
        members = [subgraph.operators[each.ref[1]] for op in chosen.values() for each in op.members[:-1]]
        for index, stored in enumerate(subgraph.operators):
            if index in chosen:
                op = chosen[index]
                operators += _lower(
                    model, subgraph, op, lowerings[op], lambda tensor: int(tensor.ref[1]), has_flex
                )
                orphans.update(items(stored.inputs))
            else:
                operators.append(stored)
        subgraph.operators = operators
        drop_unread(model, subgraph, {*orphans, *range(known, len(subgraph.tensors))} - {-1}, members)
    drop_unused_codes(model)


def _lower(
    model: Any, subgraph: Any, op: Op, lowering: Lowering, index_of: Callable[[Tensor], int], has_flex: bool
) -> list[Any]:
    builder = LiteRTBuilder(model, subgraph, op, index_of)
    result = lowering(builder, op)
    convs = [conv for part in op.parts if (conv := part.conv or part.volume)]
    sizes = convs[0].output_shape if convs else None
    if has_flex and sizes and not sizes.is_constant:
        # Made static, the graph would let an old XNNPACK in beside Flex, and that pair cannot be resized.
        result = builder.reshape(result, result.shape, builder.input(sizes, (len(result.shape),)))
    elif has_flex and any(member.kind is Kind.SHAPE for member in op.members):
        result = builder.reshape(result, result.shape, builder.shape_of(result))
    builder.finish(result)
    return builder.operators


def _has_flex(model: Any) -> bool:
    return any(op_type(code).startswith("Flex") for code in model.operatorCodes)


def drop_unread(model: Any, subgraph: Any, suspects: set[int], members: Collection[Any] = ()) -> None:
    """`members` are operators that may go whatever their type, as a region that held them was replaced."""
    replaced = set(map(id, members))
    suspects.update(index for op in members for index in items(op.outputs))
    readers = Counter(index for op in subgraph.operators for index in items(op.inputs))
    readers.update(items(subgraph.inputs) + items(subgraph.outputs))
    kept = []
    for op in reversed(subgraph.operators):
        unread = all(index in suspects and not readers[index] for index in items(op.outputs))
        if unread and (id(op) in replaced or op_type(model.operatorCodes[op.opcodeIndex]) in PURE_HELPERS):
            readers.subtract(items(op.inputs))
            suspects.update(index for index in items(op.inputs) if index >= 0)
        else:
            kept.append(op)
    subgraph.operators = kept[::-1]

    written = {index for op in kept for index in items(op.outputs)}
    freed = set()
    for index in suspects - written:
        if not readers[index]:
            freed.add(subgraph.tensors[index].buffer)
            subgraph.tensors[index] = schema.TensorT(name=f"unused_{index}", shape=[0], hasRank=True)
    held = {tensor.buffer for each in model.subgraphs for tensor in items(each.tensors)}
    held.update(entry.buffer for entry in items(model.metadata))
    for buffer in freed - held:
        model.buffers[buffer] = schema.BufferT()


def drop_unused_codes(model: Any) -> None:
    operators = [op for subgraph in model.subgraphs for op in items(subgraph.operators)]
    renumbered = {old: new for new, old in enumerate(sorted({op.opcodeIndex for op in operators}))}
    model.operatorCodes = [model.operatorCodes[old] for old in renumbered]
    for op in operators:
        op.opcodeIndex = renumbered[op.opcodeIndex]


def empty_model() -> Any:
    subgraph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
    return schema.ModelT(version=3, operatorCodes=[], subgraphs=[subgraph], buffers=[schema.BufferT()])


def isolate(source: Any, op: Op, shapes: Shapes, lowering: Lowering | None) -> tuple[Any, dict[str, Array]]:
    """A model of `op` alone with its own weights, and the values that some of its inputs must have."""
    if op.custom or op.kind is Kind.CONTROL or not op.outputs:
        raise Refusal(Reason.UNSUPPORTED, "It cannot run outside its model.")
    original, model = source.subgraphs[op.ref[0]], empty_model()
    subgraph = model.subgraphs[0]
    indices, fixed = {-1: -1}, {}

    def copy_tensor(tensor: Tensor) -> Any:
        stored = copy.copy(original.tensors[tensor.ref[1]])
        stored.shape, stored.shapeSignature = list(shape_or_refuse(tensor, shapes)), None
        stored.name = f"tensor_{len(subgraph.tensors)}"
        model.buffers.append(source.buffers[stored.buffer])
        stored.buffer = len(model.buffers) - 1
        indices[tensor.ref[1]] = len(subgraph.tensors)
        subgraph.tensors.append(stored)
        return stored

    def copy_op(member: Op) -> None:
        for tensor in member.inputs:
            if tensor.ref[1] in indices:
                continue
            if tensor.producer and tensor.is_constant:
                copy_op(tensor.producer)
                continue
            stored = copy_tensor(tensor)
            if tensor.is_constant or stored.isVariable:
                continue
            subgraph.inputs.append(indices[tensor.ref[1]])
            if (value := value_when_cut(op, tensor, shapes)) is not None:
                fixed[stored.name] = value
            elif not is_float(tensor.dtype) and not tensor.quantization:
                raise Refusal(
                    Reason.DYNAMIC, "It reads sizes or indices that only the whole model can supply."
                )
        for tensor in member.outputs:
            copy_tensor(tensor)
        copied = copy.copy(original.operators[member.ref[1]])
        for index in items(copied.intermediates):
            indices[index] = len(subgraph.tensors)
            subgraph.tensors.append(copy.copy(original.tensors[index]))
            subgraph.tensors[-1].buffer = 0
        for side in ("inputs", "outputs", "intermediates"):
            setattr(copied, side, [indices[index] for index in items(getattr(copied, side))])
        model.operatorCodes.append(source.operatorCodes[copied.opcodeIndex])
        copied.opcodeIndex = len(model.operatorCodes) - 1
        subgraph.operators.append(copied)

    members = []
    for part in op.parts:
        copy_op(part)
        members.append(subgraph.operators[-1])
    subgraph.outputs = subgraph.operators[-1].outputs
    if lowering:
        orphans, known = set(subgraph.operators.pop().inputs) - {-1}, len(subgraph.tensors)
        subgraph.operators += _lower(
            model, subgraph, op, lowering, lambda tensor: indices[tensor.ref[1]], _has_flex(source)
        )
        drop_unread(model, subgraph, {*orphans, *range(known, len(subgraph.tensors))}, members[:-1])
        drop_unused_codes(model)
    return model, fixed
