"""What a file stores in a way that a delegate cannot read: sparse or quantized constants, and op versions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from slowpath.formats.litert.versions import op_version
from slowpath.graph.moves import views_of
from slowpath.graph.mutable import MutableGraph, Recipe, Value
from slowpath.graph.view import Array, Graph, Op, Tensor
from slowpath.passes.base import Match
from slowpath.passes.lowering.sized.matching import several

# For other types, the table of versions may not be complete.
USUAL_TYPES = ("float32", "int32", "int8", "uint8", "bool")


def dense_weights(view: Graph) -> Iterator[Match]:
    def lower(op: Op, graph: MutableGraph) -> Value:
        inputs = [graph.densified(each) if each.is_sparse else graph.read(each) for each in op.inputs]
        return inputs[0] if op.operation == "densify" else several(graph, op, graph.copy(op, inputs))

    for op in view.ops:
        if any(each.is_sparse for each in op.inputs) and op.operation and not op.output.is_output:
            yield Match(op, [partial(lower, op)])


def computed_constants(view: Graph) -> Iterator[Match]:
    """Those that `simplify.constants` leaves: it keeps a file small, and stays away from quantized values."""
    for op in view.ops:
        is_constant = op.inputs and all(each.read for each in op.inputs) and len(op.outputs) == 1
        if is_constant and not op.output.is_output and (values := _computed(op)) is not None:
            yield Match(op, [partial(_stored, op.output, values)])


def _computed(op: Op) -> Array | None:
    x, shape = op.inputs[op.operation == "fill"], op.output.fixed_shape
    if (values := x.values) is None or shape is None:
        return None
    if op.operation == "broadcast_args":
        return np.array(np.broadcast_shapes(*(tuple(each.integers or ()) for each in op.inputs)))
    if not x.quantization:
        return None
    if op.operation == "dequantize":
        return x.quantization.real(values.astype(np.int32))
    if x.quantization.per_channel or x.quantization != op.output.quantization:
        return None
    if op.operation in ("fill", "broadcast_to"):
        return np.broadcast_to(values, shape)
    if op.operation == "tile":
        return np.tile(values, op.inputs[1].integers or ())
    return (
        values.reshape(shape) if op.operation == "reshape" else next(iter(views_of(op, values) or ()), None)
    )


def _stored(like: Tensor, values: Array, graph: MutableGraph) -> Value:
    return graph.constant(values, like.dtype, like.quantization)


def lowest_versions(view: Graph) -> Iterator[Match]:
    """A file lists each type of op with a version, and may give all of them the highest that one needs."""

    def lower(op: Op, version: int, graph: MutableGraph) -> Value:
        return several(graph, op, graph.at_version(op, version))

    for op in view.ops:
        tensors = (*op.inputs, *op.outputs)
        if op.version == 1 or not (op.operation and op.outputs) or (op.is_heavy and not op.conv):
            continue
        if all(each.dtype in USUAL_TYPES and not each.is_sparse for each in tensors):
            recipe = Recipe.like(op)
            if op.type == "TRANSPOSE_CONV" and op.dtype == "float32":
                # Converters declare none higher for its int8 weights.
                recipe = replace(recipe, inputs=[each.in_float() for each in recipe.inputs])
            needed = op_version(op.type, recipe, Value.like(op.output))
            yield from [Match(op, [partial(lower, op, needed)])] if needed < op.version else []
