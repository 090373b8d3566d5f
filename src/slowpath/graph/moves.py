"""Ops that only move values, read the same way in every format."""

from __future__ import annotations

from typing import Any

import numpy as np

from slowpath.graph.view import Array, Op, Tensor

ALIASES = {"concatv2": "concat", "concatenation": "concat", "addv2": "add", "gatherv2": "gather"}
Index = tuple[Any, ...]  # what NumPy takes between brackets


def verb(op: Op) -> str:
    """One spelling for both runtimes: STRIDED_SLICE and StridedSlice are 'stridedslice'."""
    name = "" if op.custom else op.type.lower().replace("_", "")
    return ALIASES.get(name, name)


def stored_integers(tensor: Tensor) -> list[int] | None:
    while not tensor.read and tensor.producer and tensor.producer.type == "Identity":
        tensor = tensor.producer.inputs[0]
    return tensor.read().ravel().tolist() if tensor.read and tensor.dtype in ("int32", "int64") else None


def data_of(op: Op) -> Tensor:
    """The input that a moving op moves."""
    return op.inputs[1 if verb(op) == "split" else 0]


def axis_of(op: Op) -> int | None:
    """Along which an op splits, joins or expands. It may be negative."""
    position = 0 if verb(op) == "split" else -1
    if verb(op) in ("pack", "unpack") or op.type == "CONCATENATION":
        return int(op.options.get("axis", 0))
    values = stored_integers(op.inputs[position])
    return values[0] if values else None


def index_of(op: Op) -> Index | None:
    """What a slice or a strided slice takes, if its bounds are stored."""
    bounds = [stored_integers(tensor) or [] for tensor in op.inputs[1:]]
    if not bounds or not bounds[0] or len(set(map(len, bounds))) > 1 or op.options.get("offset"):
        return None
    if verb(op) == "slice":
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
        return _views(op, verb(op), data)
    except (ValueError, IndexError):
        return None


def _views(op: Op, name: str, data: Array) -> list[Array] | None:
    if name == "identity":
        return [data]
    if name == "squeeze":
        return [data.squeeze(tuple(op.options.get("squeeze_dims", ())) or None)]
    if name == "transpose" and (order := stored_integers(op.inputs[1])):
        return [data.transpose(order)]
    if name in ("slice", "stridedslice") and (index := index_of(op)):
        return [np.asarray(data[index], data.dtype)]
    if name not in ("expanddims", "split", "unpack") or (axis := axis_of(op)) is None:
        return None
    if name == "unpack":
        return [np.asarray(each, data.dtype) for each in np.moveaxis(data, axis, 0)]
    return np.split(data, len(op.outputs), axis) if name == "split" else [np.expand_dims(data, axis)]
