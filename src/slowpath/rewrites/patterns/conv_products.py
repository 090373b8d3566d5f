"""A convolution as a gather and batched matrix products. `conv_plans` chooses which."""

from __future__ import annotations

from functools import cache
from math import prod

import numpy as np

from slowpath.formats.litert.netlist import Netlist, Node, Wire
from slowpath.graph.view import Array
from slowpath.rewrites.patterns.conv_plans import Plan, plain_cost, plans
from slowpath.rewrites.patterns.products import weights_of
from slowpath.rewrites.patterns.winograd import Axis, transforms

WORTH_IT = 0.85  # of the plain convolution's cost


def with_fewer_multiplications(net: Netlist, node: Node) -> Wire | None:
    return _as_products(net, node, tiled=True)


def with_weights_read_once(net: Netlist, node: Node) -> Wire | None:
    return _as_products(net, node, tiled=False)


def _as_products(net: Netlist, node: Node, tiled: bool) -> Wire | None:
    stored = weights_of(net, node) if node.type == "CONV_2D" else None
    if not stored or not (found := geometry(net, node, stored[0])):
        return None
    (kernel, bias), (x, rows, columns) = stored, found
    plan = best_plan(rows, columns, kernel.shape[3], kernel.shape[0], x.shape[0] or 1, tiled)
    return plan and lower(net, node, plan, x, kernel, bias)


@cache
def best_plan(rows: Axis, columns: Axis, channels: int, filters: int, batch: int, tiled: bool) -> Plan | None:
    """None also where the other family of plans is cheaper, so that it can still have the op."""
    rivals = [
        *plans(rows, columns, channels, filters, False),
        *plans(rows, columns, channels, filters, tiled),
    ]
    best = min(rivals, key=lambda plan: plan.cost)
    gains = best.cost < WORTH_IT * plain_cost(rows, columns, channels, filters, batch)
    return best if gains and tiled == (best.both("outputs") > 1) else None


def geometry(net: Netlist, node: Node, kernel: Array) -> tuple[Wire, Axis, Axis] | None:
    """The input, from before any zero padding, and the two axes. Only the batch may be free."""
    x, sizes = node.inputs[0], node.output.shape
    is_plain = (node.option("dilationHFactor"), node.option("dilationWFactor")) == (1, 1)
    if not is_plain or node.activation not in (None, "RELU", "RELU6", "RELU_N1_TO_1"):
        return None
    if not len(x.shape) == len(sizes) == 4 or not all(x.shape[1:]) or x.shape[3] != kernel.shape[3]:
        return None
    pad = x.made_by("PAD")
    amounts = net.values(pad.inputs[1]) if pad else None
    if pad and amounts is not None and not amounts[[0, 3]].any() and all(pad.inputs[0].shape[1:] or [0]):
        source, fronts = pad.inputs[0], amounts[:, 0].tolist()
    else:
        source, fronts = x, [0] * 4
    axes = []
    for at, stride in ((1, node.option("strideH")), (2, node.option("strideW"))):
        length, taps = x.shape[at] or 0, kernel.shape[at]
        outputs = -(-(length if node.pads_to_same else length - taps + 1) // stride)
        if outputs != sizes[at] or outputs < 1:
            return None
        front = max((outputs - 1) * stride + taps - length, 0) // 2 + fronts[at]
        axes.append(Axis(source.shape[at] or 0, outputs, taps, stride, front))
    return source, axes[0], axes[1]


def lower(net: Netlist, node: Node, plan: Plan, x: Wire, kernel: Array, bias: Array | None) -> Wire:
    batch, filters = x.shape[0], plan.filters
    outputs, products, tiles = map(plan.both, ("outputs", "products", "tiles"))
    along = [transforms(each.outputs, each.taps) for each in (plan.rows, plan.columns)]
    to_outputs, of_taps, of_inputs = (np.kron(*pair) for pair in zip(*along, strict=True))

    def mixed(matrix: Array, y: Wire) -> Wire:
        y = net.reshape(y, batch, matrix.shape[1], prod(size or 0 for size in y.shape[1:]) // matrix.shape[1])
        return net.add("BATCH_MATMUL", [net.constant(matrix), y], (batch, len(matrix), y.shape[2]))

    y = _gathered(net, plan, x)
    y = net.reshape(mixed(of_inputs, y) if outputs > 1 else y, batch, products, tiles, plan.depth)
    weights = _weights(plan, kernel, of_taps if outputs > 1 else None)
    if plan.weights_first:
        y = net.add("BATCH_MATMUL", [net.constant(weights), y], (batch, products, filters, tiles), adjY=True)
    else:
        right = net.constant(weights.transpose(0, 2, 1))
        y = net.add("BATCH_MATMUL", [y, right], (batch, products, tiles, filters))
    y = _laid_out(net, plan, mixed(to_outputs, y) if products > 1 else y)
    if y.shape[1:] != node.output.shape[1:]:
        bounds = [net.constant(each, "int32") for each in ([0] * 4, [-1, *node.output.shape[1:]])]
        y = net.add("SLICE", [y, *bounds], node.output.shape)
    if bias is not None and bias.any():
        activation = node.option("fusedActivationFunction")
        return net.add("ADD", [y, net.constant(bias)], y.shape, fusedActivationFunction=activation)
    return net.add(node.activation, [y], y.shape) if node.activation else y


def _gathered(net: Netlist, plan: Plan, x: Wire) -> Wire:
    """Pixels by place in the tile, tile and piece. Padding reads one extra pixel of zeros."""
    row = plan.rows.read_inputs()[:, None, :, None, :, None]
    column = plan.columns.read_inputs()[None, :, None, :, None, :]
    batch, pixels = x.shape[0], plan.rows.axis.inputs * plan.columns.axis.inputs
    places = np.where((row < 0) | (column < 0), pixels, row * plan.columns.axis.inputs + column).ravel()
    x = net.reshape(x, batch, pixels, plan.channels)
    if (places == pixels).any():
        amounts = net.constant([(0, 0), (0, 1), (0, 0)], "int32")
        x = net.add("PAD", [x, amounts], (batch, pixels + 1, plan.channels))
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
