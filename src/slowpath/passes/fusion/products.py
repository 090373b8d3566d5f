"""Work around matrix products that the weights, or the order of the factors, can take over."""

from __future__ import annotations

import numpy as np

from slowpath.formats.litert.netlist import Netlist, Node, Wire
from slowpath.graph.view import Array

WEIGHTED = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D")
FURTHEST_WEIGHTS = 8  # ops between a scale and the weights that take it
LARGEST_TABLE = 2**21  # values: a larger one adds much to the file, and misses the cache


def weights_of(net: Netlist, node: Node) -> tuple[Array, Array | None] | None:
    """The float weights and bias of a convolution or a dense layer, if both are stored."""
    has_bias = len(node.inputs) > 2 and node.inputs[2].index >= 0
    weights, bias = net.values(node.inputs[1]), net.values(node.inputs[2]) if has_bias else None
    if weights is None or (has_bias and bias is None) or node.inputs[0].dtype != "float32":
        return None
    return (weights, bias) if weights.dtype == np.float32 else None


def drop_idle_reshape(net: Netlist, node: Node) -> Wire | None:
    """The converter leaves these where the batch is free, and they would hide the patterns below."""
    if node.type != "RESHAPE" or len(node.inputs) < 2 or node.output.escapes:
        return None
    sizes, shape = net.values(node.inputs[1]), node.inputs[0].shape
    is_idle = (
        sizes is not None and shape.count(None) == 1 and sizes.tolist() == [size or -1 for size in shape]
    )
    return node.inputs[0] if is_idle else None


def scale_into_weights(net: Netlist, node: Node) -> Wire | None:
    """As attention's 1/sqrt(d), which passes back through the product into the query's projection."""
    if node.type not in ("MUL", "DIV") or node.activation:
        return None
    swapped = node.type == "MUL" and net.values(node.inputs[1]) is None
    x, constant = node.inputs[::-1] if swapped else node.inputs
    values = net.values(constant)
    if values is None or values.size != 1 or values.ndim > len(x.shape) or not 1e-6 < values.item() < 1e6:
        return None
    factor = values.item() if node.type == "MUL" else 1 / values.item()
    level = [x]
    for _ in range(FURTHEST_WEIGHTS):
        sources = [each.producer for each in level if each.producer and each.has_one_use]
        for source in sources:
            is_linear = source.type in WEIGHTED and source.activation in (None, "RELU")
            if is_linear and (stored := weights_of(net, source)):
                for position, each in enumerate(stored, 1):
                    if each is not None:
                        net.rewire(source, position, net.constant(each * factor))
                return x
        factors = {"RESHAPE": 1, "TRANSPOSE": 1, "BATCH_MATMUL": 2}
        level = [each for source in sources for each in source.inputs[: factors.get(source.type, 0)]]
    return None


def swap_transposed_product(net: Netlist, node: Node) -> Wire | None:
    """(AB)' is B'A', which is free when A and B come out of transposes anyway."""
    if node.type != "TRANSPOSE" or not node.inputs[0].has_one_use:
        return None
    product, order = node.inputs[0].made_by("BATCH_MATMUL"), _order(net, node)
    if not product or not order or order != _last_two_swapped([*range(len(order))]):
        return None
    factors: list[tuple[Wire, list[int]]] = []
    for factor, flag in zip(product.inputs, ("adjX", "adjY"), strict=True):
        moved = factor.made_by("TRANSPOSE")
        if product.option(flag) and factor.dtype == "float32":
            factors.append((factor, []))
        elif moved and factor.has_one_use and factor.dtype == "float32" and (before := _order(net, moved)):
            factors.append((moved.inputs[0], _last_two_swapped(before)))
        else:
            return None
    return net.add("BATCH_MATMUL", [net.transpose(x, *by) for x, by in factors[::-1]], node.output.shape)


def project_the_table(net: Netlist, node: Node) -> Wire | None:
    """A dense layer on rows looked up in a stored table is a look-up in the table's projection."""
    lookup = node.inputs[0].made_by("GATHER") if node.type == "FULLY_CONNECTED" else None
    if (
        not lookup
        or lookup.option("axis")
        or lookup.option("batchDims")
        or node.activation not in (None, "RELU")
    ):
        return None
    table, stored = net.values(lookup.inputs[0]), weights_of(net, node)
    if table is None or not stored or node.output.shape[:-1] != lookup.output.shape[:-1]:
        return None
    weights, bias = stored
    if table.shape[1:] != weights.shape[1:] or len(table) * len(weights) > LARGEST_TABLE:
        return None
    if not node.option("keepNumDims") and len(lookup.output.shape) != 2:
        return None
    projected = table.astype(np.float64) @ weights.T + (0 if bias is None else bias)
    rows = net.constant(np.maximum(projected, 0) if node.activation else projected)
    return net.add("GATHER", [rows, lookup.inputs[1]], node.output.shape)


def _order(net: Netlist, transpose: Node) -> list[int]:
    values = net.values(transpose.inputs[1])
    rank = len(transpose.inputs[0].shape)  # 0 if the file does not know it
    return [] if values is None or rank < 2 or values.shape != (rank,) else (values % rank).tolist()


def _last_two_swapped(order: list[int]) -> list[int]:
    return [*order[:-2], order[-1], order[-2]]
