"""Ops that only move values, read the same way in every format."""

from __future__ import annotations

from typing import Any

import numpy as np

from slowpath.graph.view import Array, Op, Tensor

Index = tuple[Any, ...]  # what NumPy takes between brackets


def data_of(op: Op) -> Tensor:
    """The input that a moving op moves."""
    return op.inputs[1 if op.operation == "split" else 0]


def axis_of(op: Op) -> int | None:
    """Along which an op splits, joins or expands. It may be negative."""
    position = 0 if op.operation == "split" else -1
    if op.operation in ("pack", "unpack") or op.type == "CONCATENATION":
        return int(op.options.get("axis", 0))
    values = op.inputs[position].integers
    return values[0] if values else None


def index_of(op: Op) -> Index | None:
    """What a slice or a strided slice takes, if its bounds are stored."""
    bounds = [tensor.integers or [] for tensor in op.inputs[1:]]
    if not bounds or not bounds[0] or len(set(map(len, bounds))) > 1 or op.options.get("offset"):
        return None
    if op.operation == "slice":
        return tuple(
            slice(begin, None if size < 0 else begin + size) for begin, size in zip(*bounds, strict=True)
        )

    if 0 in bounds[-1]:  # a step that no runtime takes
        return None

    def item(position: int, begin: int, end: int, step: int) -> Any:
        def has(mask: str) -> bool:
            return bool(op.options.get(f"{mask}_mask", 0) >> position & 1)

        if has("ellipsis") or has("new_axis"):
            return ... if has("ellipsis") else None
        if has("shrink_axis"):
            return 0 if has("begin") else begin
        return slice(None if has("begin") else begin, None if has("end") else end, step)

    return tuple(item(position, *each) for position, each in enumerate(zip(*bounds, strict=True)))


def views_of(op: Op, data: Array) -> list[Array] | None:
    """The op's outputs for `data`, which is not copied. None for any other op, or one that does not fit."""
    try:
        return _views(op, op.operation, data)
    except (ValueError, IndexError):
        return None


def _views(op: Op, name: str, data: Array) -> list[Array] | None:
    if name == "identity":
        return [data]
    if name == "squeeze":
        return [data.squeeze(tuple(op.options.get("squeeze_dims", ())) or None)]
    if name == "transpose" and (order := op.inputs[1].integers):
        return [data.transpose(order)]
    if name in ("slice", "strided_slice") and (index := index_of(op)):
        return [np.asarray(data[index], data.dtype)]
    if name not in ("expand_dims", "split", "unpack") or (axis := axis_of(op)) is None:
        return None
    if name == "unpack":
        return [np.asarray(each, data.dtype) for each in np.moveaxis(data, axis, 0)]
    return np.split(data, len(op.outputs), axis) if name == "split" else [np.expand_dims(data, axis)]
