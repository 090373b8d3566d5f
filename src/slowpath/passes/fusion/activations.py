"""A PReLU or leaky ReLU that is spelled out in several ops, as one.

However it is spelled, each step is a function of one tensor with one slope above zero and one below.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from slowpath.formats.litert.netlist import Netlist, Node, Wire

LONGEST_SPELLING = 6  # ops from the input to the result
UNARY = {"RELU": lambda x: np.maximum(x, 0), "ABS": np.abs, "NEG": np.negative}
BINARY = {"ADD": np.add, "SUB": np.subtract, "MAXIMUM": np.maximum, "MINIMUM": np.minimum}
SCALING = {"MUL": np.multiply, "DIV": np.divide}


@dataclass(frozen=True)
class Kink:
    """A function of `source`, by its values at 1 and at -1."""

    source: Wire
    above: Any = 1.0
    below: Any = -1.0


def as_one_activation(net: Netlist, node: Node) -> Wire | None:
    if node.type not in BINARY:
        return None
    # The nearest source that explains the result: a further one may lie behind another activation.
    kinks = (_of_op(net, node, source, LONGEST_SPELLING) for source in _sources(node))
    kink = next((each for each in kinks if each), None)
    if not kink or kink.source.shape != node.output.shape or np.any(kink.above != 1):
        return None
    slopes, shape = -np.asarray(kink.below), node.output.shape
    if not shape or not np.isfinite(slopes).all() or not slopes.any() or np.all(slopes == 1):
        return None
    if np.ptp(slopes) == 0:
        return net.add("LEAKY_RELU", [kink.source], shape, alpha=float(slopes.flat[0]))
    if slopes.size == slopes.shape[-1] == shape[-1]:
        return net.add("PRELU", [kink.source, net.constant(slopes.ravel())], shape)
    return None


def _sources(node: Node) -> list[Wire]:
    found, level = {}, [node]
    for _ in range(LONGEST_SPELLING):
        wires = [each for op in level for each in op.inputs if each.shape == node.output.shape]
        found.update(dict.fromkeys(wires))
        level = [op for each in wires if (op := each.made_by(*UNARY, *BINARY, *SCALING))]
    return [each for each in found if len(each.readers) > 1]


def _of_wire(net: Netlist, wire: Wire, source: Wire, depth: int) -> Kink | None:
    if wire is source:
        return Kink(source)
    if (values := net.values(wire)) is not None:
        return None if values.any() else Kink(source, 0.0, 0.0)
    is_inner = wire.has_one_use and depth > 0 and wire.dtype == "float32"
    return _of_op(net, wire.producer, source, depth - 1) if wire.producer and is_inner else None


def _of_op(net: Netlist, node: Node, source: Wire, depth: int) -> Kink | None:
    if node.activation not in (None, "RELU"):
        return None
    if node.type in SCALING:
        swapped = node.type == "MUL" and net.values(node.inputs[1]) is None
        x, factor = node.inputs[::-1] if swapped else node.inputs
        values = net.values(factor)
        if values is None or not (kink := _of_wire(net, x, source, depth)):
            return None
        with np.errstate(all="ignore"):
            ends = [SCALING[node.type](end, values) for end in (kink.above, kink.below)]
    elif node.type in UNARY | BINARY:
        kinks = [kink for each in node.inputs if (kink := _of_wire(net, each, source, depth))]
        if len(kinks) < len(node.inputs):
            return None
        function: Any = (UNARY | BINARY)[node.type]
        ends = [function(*(each.above for each in kinks)), function(*(each.below for each in kinks))]
    else:
        return None
    return Kink(source, *([np.maximum(end, 0) for end in ends] if node.activation else ends))
