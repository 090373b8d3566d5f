"""Work around matrix products that the weights, or the order of the factors, can take over."""

from __future__ import annotations

from functools import partial

import numpy as np

from slowpath.graph.mutable import Lowering, MutableGraph, Value
from slowpath.graph.view import Array, Graph, Op, Tensor
from slowpath.passes.pattern import pattern

WEIGHTED = ("fully_connected", "matmul", "conv_2d", "depthwise_conv_2d")
FACTORS = {"reshape": 1, "transpose": 1, "batch_matmul": 2}  # how many of its inputs a scale can pass to
FURTHEST_WEIGHTS = 8  # ops between a scale and the weights that take it
LARGEST_TABLE = 2**21  # values: a larger one adds much to the file, and misses the cache
Path = list[tuple[Op, int]]  # ops from last to first, each with the input that leads to the next


def weights_of(op: Op) -> tuple[Array, Array | None] | None:
    """The float weights and bias of a convolution or a dense layer, if both are stored."""
    if {op.inputs[0].dtype, op.inputs[1].dtype} != {"float32"}:
        return None
    weights, bias = op.inputs[1].values, op.bias.values if op.bias else None
    return None if weights is None or (op.bias and bias is None) else (weights, bias)


def scaled_operand(op: Op) -> tuple[Tensor, Array | None]:
    """What a multiplication or a division scales, and by what, if that is stored."""
    x, factor = op.inputs[::-1] if op.operation == "mul" and op.inputs[1].values is None else op.inputs
    return x, factor.values


@pattern("reshape")
def drop_idle_reshape(view: Graph, op: Op) -> Lowering | None:
    """The converter leaves these where the batch is dynamic, and they would hide the patterns below."""
    x, shape = op.inputs[0], op.inputs[0].shape or ()
    if len(op.inputs) < 2 or op.output.is_output or shape.count(None) != 1:
        return None
    if op.inputs[1].integers != [size or -1 for size in shape]:
        return None
    # A second reader of a dense layer's output would hide those patterns too. Its input has the same rows.
    dense = x.made_by("fully_connected")
    held = dense.inputs[0] if dense and dense.options.get("keep_num_dims") else x

    def lower(graph: MutableGraph) -> Value:
        if graph.capabilities.resizable:
            graph.hold_sizes(graph.read(held), shape.index(None))
        return graph.read(x)

    return lower


@pattern("mul", "div")
def scale_into_weights(view: Graph, op: Op) -> Lowering | None:
    """As attention's 1/sqrt(d), which passes back through the product into the query's projection."""
    x, values = scaled_operand(op)
    if op.activation or values is None or values.size != 1 or values.ndim > len(x.shape or ()):
        return None
    level: list[tuple[Tensor, Path]] = [(x, [])] if 1e-6 < values.item() < 1e6 else []
    for _ in range(FURTHEST_WEIGHTS):
        sources = [
            (made, path) for each, path in level if (made := each.made_by(*WEIGHTED, *FACTORS, alone=True))
        ]
        for source, path in sources:
            is_linear = source.operation in WEIGHTED and source.activation in (None, "RELU")
            if is_linear and (stored := weights_of(source)):
                factor = values.item() if op.operation == "mul" else 1 / values.item()
                return partial(_with_scaled_weights, source, stored, factor, path)
        level = [
            (source.inputs[at], [*path, (source, at)])
            for source, path in sources
            for at in range(FACTORS.get(source.operation, 0))
        ]
    return None


def _with_scaled_weights(
    source: Op, stored: tuple[Array, Array | None], factor: float, path: Path, graph: MutableGraph
) -> Value:
    weights = [graph.constant(each * factor, "float32") for each in stored if each is not None]
    [y] = graph.copy(source, [graph.read(source.inputs[0]), *weights])
    for op, position in reversed(path):
        [y] = graph.copy(op, [y if at == position else graph.read(each) for at, each in enumerate(op.inputs)])
    return y


@pattern("softmax")
def softmax_without_shift(view: Graph, op: Op) -> Lowering | None:
    """Hugging Face's attention adds 1e-9 to every score. A large shift would change how they round."""
    shift = op.inputs[0].made_by("add", alone=True)
    for x, other in (shift.inputs, shift.inputs[::-1]) if shift and not shift.activation else ():
        if other.shape == () and (value := other.values) is not None and abs(value.item()) <= 1:
            return partial(_on, op, x)
    return None


def _on(op: Op, x: Tensor, graph: MutableGraph) -> Value:
    return graph.copy(op, [graph.read(x)])[0]


@pattern("transpose")
def swap_transposed_product(view: Graph, op: Op) -> Lowering | None:
    """(AB)' is B'A', which is free when A and B come out of transposes anyway."""
    product, order = op.inputs[0].made_by("batch_matmul", alone=True), _order(op)
    if not product or not order or order != _last_two_swapped([*range(len(order))]):
        return None
    factors: list[tuple[Tensor, list[int]]] = []
    for factor, flag in zip(product.inputs, ("adj_x", "adj_y"), strict=True):
        moved = factor.made_by("transpose", alone=True)
        if product.options.get(flag) and factor.dtype == "float32":
            factors.append((factor, []))
        elif moved and factor.dtype == "float32" and (before := _order(moved)):
            factors.append((moved.inputs[0], _last_two_swapped(before)))
        else:
            return None

    def lower(graph: MutableGraph) -> Value:
        inputs = [graph.transpose(graph.read(x), by) for x, by in factors[::-1]]
        return graph.emit("batch_matmul", inputs, like=Value.like(op.output))

    return lower


@pattern("fully_connected", "matmul")
def project_the_table(view: Graph, op: Op) -> Lowering | None:
    """A dense layer on rows looked up in a stored table is a look-up in the table's projection."""
    lookup = op.inputs[0].made_by("gather")
    if not lookup or lookup.attributes["axis"] != 0 or lookup.options.get("batch_dims"):
        return None
    table, stored, rows, shape = lookup.inputs[0].values, weights_of(op), lookup.output.shape, op.output.shape
    if table is None or not (stored and rows and shape) or shape[:-1] != rows[:-1]:
        return None
    weights, bias = stored[0] if op.attributes["contracted_axis"] == -1 else stored[0].T, stored[1]
    if table.shape[1:] != weights.shape[1:] or len(table) * len(weights) > LARGEST_TABLE:
        return None
    keeps_rows = (op.options.get("keep_num_dims") or len(rows) == 2) and not op.options.get("transpose_a")
    if not keeps_rows or op.activation not in (None, "RELU"):
        return None

    def lower(graph: MutableGraph) -> Value:
        projected = table.astype(np.float64) @ weights.T + (0 if bias is None else bias)
        stored = graph.constant(np.maximum(projected, 0) if op.activation else projected, "float32")
        return graph.emit("gather", [stored, graph.read(lookup.inputs[1])], shape)

    return lower


def _order(transpose: Op) -> list[int]:
    order, rank = transpose.inputs[1].integers or [], len(transpose.inputs[0].shape or ())
    return [axis % rank for axis in order] if len(order) == rank > 1 else []


def _last_two_swapped(order: list[int]) -> list[int]:
    return [*order[:-2], order[-1], order[-2]]
