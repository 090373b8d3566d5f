"""A convolution as a gather and batched matrix products. `conv_plans` chooses which."""

from __future__ import annotations

from functools import cache
from math import prod

import numpy as np

from slowpath.formats.litert.netlist import Netlist, Node, Wire
from slowpath.graph.view import Array
from slowpath.passes.conv.conv_plans import Plan, plain_cost, plans
from slowpath.passes.conv.convs import Conv, read_conv
from slowpath.passes.conv.winograd import Axis, transforms

WORTH_IT = 0.85  # of the plain convolution's cost


def with_fewer_multiplications(net: Netlist, node: Node) -> Wire | None:
    return _as_products(net, node, tiled=True)


def with_weights_read_once(net: Netlist, node: Node) -> Wire | None:
    return _as_products(net, node, tiled=False)


def _as_products(net: Netlist, node: Node, tiled: bool) -> Wire | None:
    if not (conv := read_conv(net, node)):
        return None
    filters, _, _, channels = conv.kernel.shape
    plan = _best_plan(conv.rows, conv.columns, channels, filters, conv.x.shape[0] or 1, tiled)
    return lower(net, conv, plan) if plan else None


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


def lower(net: Netlist, conv: Conv, plan: Plan) -> Wire:
    node, batch, filters = conv.node, conv.x.shape[0], plan.filters
    outputs, products, tiles = map(plan.both, ("outputs", "products", "tiles"))
    along = [transforms(each.outputs, each.taps) for each in (plan.rows, plan.columns)]
    to_outputs, of_taps, of_inputs = (np.kron(*pair) for pair in zip(*along, strict=True))

    def mixed(matrix: Array, y: Wire) -> Wire:
        y = net.reshape(y, batch, matrix.shape[1], prod(size or 0 for size in y.shape[1:]) // matrix.shape[1])
        return net.add("BATCH_MATMUL", [net.constant(matrix), y], (batch, len(matrix), y.shape[2]))

    y = _gathered(net, plan, conv.x)
    y = net.reshape(mixed(of_inputs, y) if outputs > 1 else y, batch, products, tiles, plan.depth)
    weights = _weights(plan, conv.kernel, of_taps if outputs > 1 else None)
    if plan.weights_first:
        y = net.add("BATCH_MATMUL", [net.constant(weights), y], (batch, products, filters, tiles), adjY=True)
    else:
        right = net.constant(weights.transpose(0, 2, 1))
        y = net.add("BATCH_MATMUL", [y, right], (batch, products, tiles, filters))
    y = net.cropped(_laid_out(net, plan, mixed(to_outputs, y) if products > 1 else y), node.output.shape)
    if conv.bias.any():
        activation = node.option("fusedActivationFunction")
        return net.add("ADD", [y, net.constant(conv.bias)], y.shape, fusedActivationFunction=activation)
    return net.add(node.activation, [y], y.shape) if node.activation else y


def _gathered(net: Netlist, plan: Plan, x: Wire) -> Wire:
    """Pixels by place in the tile, tile and piece. Padding reads one extra pixel of zeros."""
    row = plan.rows.read_inputs()[:, None, :, None, :, None]
    column = plan.columns.read_inputs()[None, :, None, :, None, :]
    batch, pixels = x.shape[0], plan.rows.axis.inputs * plan.columns.axis.inputs
    places = np.where((row < 0) | (column < 0), pixels, row * plan.columns.axis.inputs + column).ravel()
    x = net.padded(net.reshape(x, batch, pixels, plan.channels), (0, 0), (0, int(pixels in places)), (0, 0))
    return net.add("GATHER", [x, net.constant(places, "int32")], (batch, len(places), plan.channels), axis=1)


def _weights(plan: Plan, kernel: Array, of_taps: Array | None) -> Array:
    """By product, filter and depth."""
    row, column = plan.rows.read_taps()[:, None, :, None], plan.columns.read_taps()[None, :, None, :]
    chosen = np.pad(kernel, [(0, 0), (0, 1), (0, 1), (0, 0)])[:, row, column]
    by_tap = chosen.reshape(plan.filters, plan.both("taps"), plan.depth)
    return (by_tap if of_taps is None else of_taps @ by_tap).transpose(1, 0, 2)


def _laid_out(net: Netlist, plan: Plan, y: Wire) -> Wire:
    rows, columns = plan.rows, plan.columns
    sizes = {"H": rows.tiles, "h": rows.outputs, "W": columns.tiles, "w": columns.outputs, "c": plan.filters}
    wanted = [name for name, size in sizes.items() if size > 1]
    present = [name for name in ("hwcHW" if plan.weights_first else "hwHWc") if name in wanted]
    if present != wanted:
        y = net.reshape(y, y.shape[0], *(sizes[name] for name in present))
        y = net.transpose(y, 0, *(1 + present.index(name) for name in wanted))
    return net.reshape(
        y, y.shape[0], rows.tiles * rows.outputs, columns.tiles * columns.outputs, plan.filters
    )
