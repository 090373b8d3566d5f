"""What the patterns need to know of a convolution, and which ones they take."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from slowpath.formats.litert.netlist import Netlist, Node, Wire
from slowpath.graph.view import Array
from slowpath.passes.conv.winograd import Axis
from slowpath.passes.fusion.products import weights_of


@dataclass(frozen=True)
class Conv:
    """`x` is from before any zero padding, which the axes describe. `kernel` is OHWI."""

    node: Node
    x: Wire
    kernel: Array
    bias: Array
    rows: Axis
    columns: Axis


def read_conv(net: Netlist, node: Node) -> Conv | None:
    """None unless it has stored float weights, no groups, no dilation, and no free size but the batch."""
    if node.type != "CONV_2D" or node.activation not in (None, "RELU", "RELU6", "RELU_N1_TO_1"):
        return None
    x, sizes = node.inputs[0], node.output.shape
    if (node.option("dilationHFactor"), node.option("dilationWFactor")) != (1, 1):
        return None
    if not len(x.shape) == len(sizes) == 4 or not all(x.shape[1:]) or not (stored := weights_of(net, node)):
        return None
    kernel, bias = stored
    if x.shape[3] != kernel.shape[3] or x.shape[0] != sizes[0]:
        return None
    source, fronts = _before_padding(net, x)
    axes = []
    for at, stride in ((1, node.option("strideH")), (2, node.option("strideW"))):
        length, taps = x.shape[at] or 0, kernel.shape[at]
        outputs = -(-(length if node.pads_to_same else length - taps + 1) // stride)
        if outputs != sizes[at] or outputs < 1:
            return None
        front = max((outputs - 1) * stride + taps - length, 0) // 2 + fronts[at]
        axes.append(Axis(source.shape[at] or 0, outputs, taps, stride, front))
    return Conv(node, source, kernel, np.zeros(len(kernel)) if bias is None else bias, *axes)


def _before_padding(net: Netlist, x: Wire) -> tuple[Wire, list[int]]:
    pad = x.made_by("PAD")
    amounts = net.values(pad.inputs[1]) if pad and len(pad.inputs) == 2 else None
    if not pad or amounts is None or amounts.shape != (4, 2) or amounts[[0, 3]].any():
        return x, [0] * 4
    source = pad.inputs[0]
    grown = [size and size + amount for size, amount in zip(source.shape, amounts.sum(1), strict=False)]
    return (source, amounts[:, 0].tolist()) if tuple(grown) == x.shape else (x, [0] * 4)
