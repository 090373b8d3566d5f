"""Layer normalization with fewer passes over its input."""

from __future__ import annotations

from slowpath.formats.litert.netlist import Netlist, Node, Wire

MOST_READERS = 8  # that are searched for a subtraction to share


def drop_mean_correction(net: Netlist, node: Node) -> Wire | None:
    """tf.nn.moments takes mean(x - mean(x)) squared, which is zero up to rounding, off the variance."""
    if node.type != "SUB" or node.activation not in (None, "RELU"):
        return None
    variance, square = node.inputs[0].made_by("MEAN"), node.inputs[1].made_by("SQUARE")
    residue = square and square.inputs[0].made_by("MEAN")
    centred = residue and residue.inputs[0].made_by("SUB")
    spread = variance and variance.inputs[0].made_by("SQUARED_DIFFERENCE")
    if not (variance and residue and centred and spread) or centred.activation:
        return None
    x, mean = centred.inputs[0], centred.inputs[1].made_by("MEAN")
    if not mean or mean.inputs[0] is not x or not mean.option("keepDims") or spread.inputs != centred.inputs:
        return None
    axes = {_axes(net, each) for each in (variance, residue, mean)}
    is_alike = (
        len(axes) == 1 and None not in axes and variance.option("keepDims") == residue.option("keepDims")
    )
    return variance.output if is_alike else None


def square_the_centred(net: Netlist, node: Node) -> Wire | None:
    """XNNPACK takes the mean of a square in one pass, and x - mean is needed anyway."""
    if node.type != "SQUARED_DIFFERENCE" or len(node.inputs[1].readers) > MOST_READERS:
        return None
    for other in node.inputs[1].readers:
        if other.type == "SUB" and other.inputs == node.inputs and not other.activation:
            return net.add("SQUARE", [net.brought_forward(other)], node.output.shape)
    return None


def _axes(net: Netlist, mean: Node) -> frozenset[int] | None:
    values, rank = net.values(mean.inputs[1]), len(mean.inputs[0].shape)
    return None if values is None or not rank else frozenset((values.ravel() % rank).tolist())
