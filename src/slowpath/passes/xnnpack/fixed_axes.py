"""The axes of a tensor whose sizes stay as they are, however a caller resizes the model's inputs."""

from __future__ import annotations

from collections.abc import Iterable

from slowpath.graph.layout import op_types as types
from slowpath.graph.layout.movable import transpose_order
from slowpath.graph.moves import axis_of
from slowpath.graph.mutable import MutableGraph
from slowpath.graph.resizing import upstream
from slowpath.graph.view import Kind, Op, Tensor

KEEP_EACH_AXIS = {*types.PADS, *types.ON_THE_LAST_AXIS, "AVERAGE_POOL_2D", "MAX_POOL_2D", "TILE"}
RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")


def fixed_axes(tensor: Tensor) -> set[int]:
    known: dict[Tensor, set[int]] = {}
    for op in upstream([tensor.producer] if tensor.producer and tensor.producer.ref is not None else []):
        if op.inputs and len(op.outputs) == 1 and (shape := op.output.shape):
            axes = _of_output(op, [_known(each, known) for each in op.inputs])
            known[op.output] = {axis for axis, size in enumerate(shape) if size and axis in axes}
    return _known(tensor, known)


def hold(graph: MutableGraph, tensor: Tensor, axes: Iterable[int]) -> None:
    """Other sizes along these axes give an error. Those that cannot change need no check."""
    x, loose = graph.read(tensor), set(axes) - fixed_axes(tensor)
    if loose:
        graph.hold_sizes(x.with_shape(tuple(n if at in loose else None for at, n in enumerate(x.shape))), -1)


def _known(tensor: Tensor, known: dict[Tensor, set[int]]) -> set[int]:
    return set(range(len(tensor.shape or ()))) if tensor.is_constant else known.get(tensor, set())


def _of_output(op: Op, inputs: list[set[int]]) -> set[int]:
    rank, has_stored_operands = len(op.output.shape or ()), all(each.is_constant for each in op.inputs[1:])
    if op.type in types.ELEMENTWISE:
        return {axis for axis in range(rank) if _is_fixed_in_broadcast(op, inputs, axis - rank)}
    if op.type == "CONCATENATION":
        axis = (axis_of(op) or 0) % rank
        return (set.union(*inputs) - {axis}) | set.intersection(*inputs)
    if op.conv and op.conv.filter.is_constant:
        return {3} if op.kind is Kind.TRANSPOSED_CONV else inputs[0] | {3}
    if not has_stored_operands:
        return set()
    if op.type == "RESHAPE":
        sizes = (op.inputs[1].integers if op.inputs[1:] else op.options.get("new_shape")) or ()
        is_whole = len(inputs[0]) == len(op.inputs[0].shape or (None,))
        return {axis for axis, size in enumerate(sizes) if size > 0 or is_whole}
    if order := transpose_order(op):
        return {axis for axis, source in enumerate(order) if source in inputs[0]}
    if op.type in RESIZES:
        return inputs[0] | {1, 2}
    if op.type in types.REDUCTIONS and op.options.get("keep_dims"):
        return inputs[0] | {axis % rank for axis in op.inputs[1].integers or ()}
    return {rank - 1} if op.type == "FULLY_CONNECTED" else inputs[0] if op.type in KEEP_EACH_AXIS else set()


def _is_fixed_in_broadcast(op: Op, inputs: list[set[int]], axis: int) -> bool:
    """`axis` counts from the end. One operand's fixed size settles it, unless that size is 1."""
    shapes = [each.shape or () for each in op.inputs]
    sides = [
        (shape[axis], len(shape) + axis in fixed)
        for shape, fixed in zip(shapes, inputs, strict=True)
        if len(shape) >= -axis
    ]
    return all(is_fixed for _, is_fixed in sides) or any(is_fixed and size != 1 for size, is_fixed in sides)
