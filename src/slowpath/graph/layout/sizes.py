"""Sizes to weigh transposes by. A rank here is certain; a size that the file does not store is a guess."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import zip_longest
from math import prod

from slowpath.graph.layout import op_types as types
from slowpath.graph.layout.movable import (
    as_movable,
    axes_named_by,
    integers_in,
    slices_by_axis,
    transpose_order,
)
from slowpath.graph.shapes import Sizes, fill_dynamic
from slowpath.graph.view import Kind, Op, Shape, Tensor

ASSUMED_BATCH, ASSUMED_SIZE = 2, 64  # neither is 1, which would make an axis free to move
POOLS = ("MaxPool", "AvgPool")
KEEP_THE_RANK = (
    *("Conv3D", "MaxPool3D", "AvgPool3D", "LRN", "ResizeBilinear", "ResizeNearestNeighbor"),
    *("SpaceToBatchND", "BatchToSpaceND", "DepthToSpace", "SpaceToDepth"),
)


def estimate_sizes(ops: Iterable[Op]) -> dict[Tensor, Sizes]:
    """Frozen graphs often store no shapes but those of their inputs and constants."""
    sizes: dict[Tensor, Sizes] = {}
    for op in ops:
        for tensor in op.inputs:
            if tensor.shape is not None and tensor not in sizes:
                sizes[tensor] = fill_dynamic(tensor.shape, ASSUMED_BATCH, ASSUMED_SIZE)
        if (order := transpose_order(op)) is not None:
            sizes.setdefault(op.inputs[0], (ASSUMED_SIZE,) * len(order))
        is_open = op.inputs and any(tensor.fixed_shape is None for tensor in op.outputs)
        implied = _implied(op, sizes) if is_open else None
        for at, tensor in enumerate(op.outputs):
            guess = implied if at == 0 or op.type in types.SPLITS else None
            if tensor.shape is not None:
                sizes[tensor] = _filled(op, tensor.shape, guess, sizes)
            elif guess is not None:
                sizes[tensor] = guess
    return sizes


def _filled(op: Op, shape: Shape, guess: Sizes | None, sizes: Mapping[Tensor, Sizes]) -> Sizes:
    """Dynamic dimensions follow from those of the op's inputs, so that all the guesses agree."""
    filled = list(fill_dynamic(shape, ASSUMED_BATCH, ASSUMED_SIZE))
    if None in shape and op.type.lower() == "reshape" and op.inputs[0] in sizes:
        first = shape.index(None)
        filled[first] = max(1, prod(sizes[op.inputs[0]]) * filled[first] // max(1, prod(filled)))
    elif guess is not None and len(guess) == len(shape):
        filled = [guessed if size is None else size for size, guessed in zip(shape, guess, strict=True)]
    return tuple(filled)


def _implied(op: Op, sizes: Mapping[Tensor, Sizes]) -> Sizes | None:
    first = sizes.get(op.inputs[0])
    if op.conv:
        return _convolved(op, sizes)
    if (order := transpose_order(op)) is not None:
        return tuple(first[axis] for axis in order) if first and len(first) == len(order) else None
    if op.kind is Kind.MATMUL and "contracted_axis" in op.attributes:
        second = sizes.get(op.inputs[1], ())
        if first is None or not 2 <= len(second) <= len(first):
            return None
        return (*first[:-1], second[-2 if op.attributes["contracted_axis"] == -1 else -1])
    if op.type == "Reshape" and (source := op.inputs[1].producer):
        if source.type in types.SHAPES:
            return sizes.get(source.inputs[0])
        if source.kind is Kind.STACK:
            items = map(integers_in, source.inputs)
            known = tuple(None if each is None or each.min() < 0 else int(each.flat[0]) for each in items)
            return fill_dynamic(known, ASSUMED_BATCH, ASSUMED_SIZE)
    if op.type in POOLS:
        strides = op.options.get("strides", ())
        return _strided(first, strides) if first and len(first) == len(strides) else None
    if op.type in KEEP_THE_RANK or "same_shape" in op.attributes:
        return first
    if op.type == "ExpandDims" and first is not None and (axis := integers_in(op.inputs[1])) is not None:
        at = int(axis.flat[0]) % (len(first) + 1)
        return (*first[:at], 1, *first[at:])
    if op.type == "Squeeze" and first and (named := op.options.get("squeeze_dims", ())):
        return tuple(
            size for at, size in enumerate(first) if at not in named and at - len(first) not in named
        )
    return _of_movable(op, sizes)


def _strided(sizes: Sizes, strides: Iterable[int]) -> Sizes:
    return tuple(-(-size // max(stride, 1)) for size, stride in zip(sizes, strides, strict=True))


def _convolved(op: Op, sizes: Mapping[Tensor, Sizes]) -> Sizes:
    assert op.conv is not None
    data, kernel = (sizes.get(tensor, ()) for tensor in (op.conv.data, op.conv.filter))
    if op.conv.channels_first or not len(data) == len(kernel) == 4:
        return (ASSUMED_SIZE,) * 4
    size = dict(zip(op.conv.filter_layout, kernel, strict=True))
    if op.kind is Kind.TRANSPOSED_CONV:
        return data[0], data[1] * op.conv.strides[0], data[2] * op.conv.strides[1], size["O"]
    channels = size["O"] * (size["I"] if op.kind is Kind.DEPTHWISE_CONV else 1)
    lost = (size["H"] - 1, size["W"] - 1) if op.conv.padding == "VALID" else (0, 0)
    spatial = tuple(max(length - less, 1) for length, less in zip(data[1:3], lost, strict=True))
    return data[0], *_strided(spatial, op.conv.strides), channels


def _of_movable(op: Op, sizes: Mapping[Tensor, Sizes]) -> Sizes | None:
    movable = as_movable(op, lambda tensor: len(sizes[tensor]) if tensor in sizes else None)
    if movable is None:
        return None
    if op.type in types.SHAPES:
        return (movable.rank,)
    operands = [sizes[op.inputs[at]] for at in movable.data]
    columns = list(zip_longest(*map(reversed, operands), fillvalue=1))[::-1]
    result = [max(column) for column in columns]
    axes = axes_named_by(op, movable.rank) if op.type in types.AXES_INPUT else None
    for axis in () if axes is None else axes.flat:
        if op.type in types.REDUCTIONS:
            result[axis] = 1
        elif op.type in types.CONCATS:
            result[axis] = sum(columns[axis])
        elif op.type in types.SPLITS:
            result[axis] = -(-result[axis] // len(op.outputs))
    if op.type in types.PADS and (amounts := integers_in(op.inputs[1])) is not None:
        result = [size + int(pair.sum()) for size, pair in zip(result, amounts, strict=False)]
    if op.type in types.STRIDED_SLICES:
        for axis, (begin, end, stride, from_start, to_end, _) in enumerate(
            slices_by_axis(op, len(result)) or ()
        ):
            taken = slice(None if from_start else begin, None if to_end else end, stride or 1)
            result[axis] = len(range(result[axis])[taken])
    return tuple(size for axis, size in enumerate(result) if axis not in movable.dropped)
