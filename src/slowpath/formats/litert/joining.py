"""Several stored tensors as one, side by side along the last axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from slowpath.formats.litert.flatbuffer import items, stored_values
from slowpath.graph.view import Array, Tensor
from slowpath.results.errors import Reason, Refusal


def joined(
    model: Any,
    record_of: Callable[[Tensor], Any],
    tensors: Sequence[Tensor],
    prepare: Callable[[Array], Array],
) -> tuple[Array, Any]:
    """The values and their quantization. `prepare` brings one tensor's channels to its last axis.

    Float16 values stay so, unless some of the tensors are float32.
    """
    stored = [record_of(_unpacked(tensor)) for tensor in tensors]
    pieces = [prepare(stored_values(model, each)) for each in stored]
    values = np.concatenate(pieces, axis=-1)
    if values.dtype.kind == "f":
        return values, None
    parameters = [
        (tuple(items(each.quantization.scale)), tuple(items(each.quantization.zeroPoint))) for each in stored
    ]
    if len(set(parameters)) == 1 and len(parameters[0][0]) == 1:
        return values, stored[0].quantization
    scales = np.concatenate(
        [np.broadcast_to(own, piece.shape[-1]) for (own, _), piece in zip(parameters, pieces, strict=True)]
    ).tolist()
    if any(any(zero_points) for _, zero_points in parameters):
        raise Refusal(Reason.PRECISION, "Its weights have different scales, and zero points other than 0.")
    return values, schema.QuantizationParametersT(
        scale=scales, zeroPoint=[0] * len(scales), quantizedDimension=values.ndim - 1
    )


def _unpacked(tensor: Tensor) -> Tensor:
    if (
        tensor.producer
        and tensor.producer.type == "DEQUANTIZE"
        and tensor.producer.inputs[0].dtype == "float16"
    ):
        tensor = tensor.producer.inputs[0]
    is_plain = "float" in tensor.dtype or (tensor.quantization and tensor.dtype != "int4")
    if tensor.read is None or not is_plain:
        raise Refusal(
            Reason.DYNAMIC,
            "Its weights are computed at run time, sparse or packed, so they cannot be joined.",
        )
    return tensor
