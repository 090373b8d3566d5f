"""A convolution as a gather and batched matrix products. `conv_plans` chooses which."""

from __future__ import annotations

from functools import cache, partial
from math import prod

import numpy as np

from slowpath.graph.mutable import Lowering, MutableGraph, Value
from slowpath.graph.view import Array, Graph, Op
from slowpath.passes.conv.conv_plans import Plan, plain_cost, plans
from slowpath.passes.conv.convs import Conv, read_conv
from slowpath.passes.conv.winograd import Axis, transforms
from slowpath.passes.pattern import pattern

WORTH_IT = 0.85  # of the plain convolution's cost


@pattern("conv_2d")
def with_fewer_multiplications(view: Graph, op: Op) -> Lowering | None:
    return _as_products(op, tiled=True)


@pattern("conv_2d")
def with_weights_read_once(view: Graph, op: Op) -> Lowering | None:
    return _as_products(op, tiled=False)


def _as_products(op: Op, tiled: bool) -> Lowering | None:
    if not (conv := read_conv(op)):
        return None
    filters, _, _, channels = conv.kernel.shape
    plan = _best_plan(conv.rows, conv.columns, channels, filters, conv.shape[0] or 1, tiled)
    return partial(lower, conv, plan) if plan else None


@cache
def _best_plan(
    rows: Axis, columns: Axis, channels: int, filters: int, batch: int, tiled: bool
) -> Plan | None:
    """Tiles are not chosen where reading the weights once is cheaper still."""
    rivals = (
        plan for each in {False, tiled} for plan in plans(rows, columns, channels, filters, batch, each)
    )
    best = min(rivals, key=lambda plan: plan.cost)
    gains = best.cost < WORTH_IT * plain_cost(rows, columns, channels, filters, batch)
    return best if gains and tiled == (best.both("outputs") > 1) else None


def lower(conv: Conv, plan: Plan, graph: MutableGraph) -> Value:
    activation, batch, filters = conv.op.activation, conv.shape[0], plan.filters
    outputs, products, tiles = map(plan.both, ("outputs", "products", "tiles"))
    along = [transforms(each.outputs, each.taps) for each in (plan.rows, plan.columns)]
    to_outputs, of_taps, of_inputs = (np.kron(*pair) for pair in zip(*along, strict=True))

    def mixed(matrix: Array, y: Value) -> Value:
        y = graph.reshape_batch(
            y, batch, matrix.shape[1], prod(size or 0 for size in y.shape[1:]) // matrix.shape[1]
        )
        return graph.emit(
            "batch_matmul", [graph.constant(matrix, "float32"), y], (batch, len(matrix), y.shape[2])
        )

    x = graph.read(conv.x)
    graph.hold_sizes(x)
    y = _gathered(graph, plan, x)
    y = graph.reshape_batch(mixed(of_inputs, y) if outputs > 1 else y, batch, products, tiles, plan.depth)
    weights = _weights(plan, conv.kernel, of_taps if outputs > 1 else None)
    if plan.weights_first:
        left = graph.constant(weights, "float32")
        y = graph.emit("batch_matmul", [left, y], (batch, products, filters, tiles), adj_y=True)
    else:
        right = graph.constant(weights.transpose(0, 2, 1), "float32")
        y = graph.emit("batch_matmul", [y, right], (batch, products, tiles, filters))
    y = graph.trim(_laid_out(graph, plan, mixed(to_outputs, y) if products > 1 else y), conv.shape)
    if conv.bias.any():
        return graph.emit("add", [y, graph.constant(conv.bias, "float32")], activation=activation)
    return graph.emit(activation.lower(), [y]) if activation else y


def _gathered(graph: MutableGraph, plan: Plan, x: Value) -> Value:
    """Pixels by place in the tile, tile and piece. Padding reads one extra pixel of zeros."""
    row = plan.rows.read_inputs()[:, None, :, None, :, None]
    column = plan.columns.read_inputs()[None, :, None, :, None, :]
    batch, pixels = x.shape[0], plan.rows.axis.inputs * plan.columns.axis.inputs
    places = np.where((row < 0) | (column < 0), pixels, row * plan.columns.axis.inputs + column).ravel()
    x = graph.reshape_batch(x, batch, pixels, plan.channels)
    return graph.take(graph.pad(x, [(0, 0), (0, int(pixels in places)), (0, 0)]), places.tolist(), axis=1)


def _weights(plan: Plan, kernel: Array, of_taps: Array | None) -> Array:
    """By product, filter and depth."""
    row, column = plan.rows.read_taps()[:, None, :, None], plan.columns.read_taps()[None, :, None, :]
    chosen = np.pad(kernel, [(0, 0), (0, 1), (0, 1), (0, 0)])[:, row, column]
    by_tap = chosen.reshape(plan.filters, plan.both("taps"), plan.depth)
    return (by_tap if of_taps is None else of_taps @ by_tap).transpose(1, 0, 2)


def _laid_out(graph: MutableGraph, plan: Plan, y: Value) -> Value:
    rows, columns = plan.rows, plan.columns
    sizes = {"H": rows.tiles, "h": rows.outputs, "W": columns.tiles, "w": columns.outputs, "c": plan.filters}
    wanted = [name for name, size in sizes.items() if size > 1]
    present = [name for name in ("hwcHW" if plan.weights_first else "hwHWc") if name in wanted]
    if present != wanted:
        y = graph.reshape_batch(y, y.shape[0], *(sizes[name] for name in present))
        y = graph.transpose(y, [0, *(1 + present.index(name) for name in wanted)])
    return graph.reshape_batch(
        y, y.shape[0], rows.tiles * rows.outputs, columns.tiles * columns.outputs, plan.filters
    )
