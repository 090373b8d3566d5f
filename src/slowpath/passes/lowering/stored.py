"""What a file stores in a way that a delegate cannot read: sparse or quantized constants, and op versions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from slowpath.formats.litert.versions import op_version
from slowpath.graph.mutable import MutableGraph, Recipe, Value
from slowpath.graph.view import Graph, Op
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
    """Those that `simplify.constants` leaves: it keeps a file small, and takes only the usual ops."""
    for op in view.ops:
        if op.operation not in ("dequantize", "broadcast_args") or op.output.is_output:
            continue
        x, operands = op.inputs[0], [each.values for each in op.inputs]
        if (values := operands[0]) is None or operands[-1] is None:
            continue
        if op.operation == "broadcast_args":
            values = np.array(np.broadcast_shapes(*(tuple(each.integers or ()) for each in op.inputs)))
        elif x.quantization:
            values = x.quantization.real(values.astype(np.int32))
        else:
            continue
        yield Match(op, [partial(MutableGraph.constant, values=values, dtype=op.dtype)])


def lowest_versions(view: Graph) -> Iterator[Match]:
    """A file lists each type of op with a version, and may give all of them the highest that one needs."""

    def lower(op: Op, version: int, graph: MutableGraph) -> Value:
        return several(graph, op, graph.at_version(op, version))

    for op in view.ops:
        tensors = (*op.inputs, *op.outputs)
        if op.version == 1 or not (op.operation and op.outputs) or (op.is_heavy and not op.conv):
            continue
        if all(each.dtype in USUAL_TYPES and not each.is_sparse for each in tensors):
            needed = op_version(op.type, Recipe.like(op), Value.like(op.output))
            yield from [Match(op, [partial(lower, op, needed)])] if needed < op.version else []
