"""Dense layers without the reshapes around them."""

from __future__ import annotations

from slowpath.formats.litert.netlist import Netlist, Node, Wire
from slowpath.passes.fusion.products import weights_of

KEEPS_DIMENSIONS = 5  # the version of FULLY_CONNECTED that can


def dense_without_flattening(net: Netlist, node: Node) -> Wire | None:
    """tf.tensordot works out its reshapes at run time, which breaks XNNPACK's graph at every dense layer."""
    if node.type != "RESHAPE" or len(node.inputs) < 2 or not node.inputs[1].producer:
        return None
    dense = node.inputs[0].made_by("FULLY_CONNECTED") if node.inputs[0].has_one_use else None
    flatten = dense and dense.inputs[0].made_by("RESHAPE")
    if not dense or not flatten or not (stored := weights_of(net, dense)):
        return None
    x, shape, (units, depth) = flatten.inputs[0], node.output.shape, stored[0].shape
    if x.shape[-1:] != (depth,) or shape != (*x.shape[:-1], units):
        return None
    if shape.count(None) != 1 and not _has_leading_sizes_of(net, node.inputs[1], x):
        return None
    return net.add(
        "FULLY_CONNECTED",
        [x, *dense.inputs[1:]],
        shape,
        KEEPS_DIMENSIONS,
        keepNumDims=True,
        fusedActivationFunction=dense.option("fusedActivationFunction"),
    )


def _has_leading_sizes_of(net: Netlist, sizes: Wire, x: Wire) -> bool:
    joined = sizes.made_by("CONCATENATION")
    picked = joined and joined.inputs[0].made_by("GATHER")
    measured = picked and picked.inputs[0].made_by("SHAPE")
    if not picked or not measured or measured.inputs[0] is not x:
        return False
    axes = net.values(picked.inputs[1])
    return axes is not None and axes.tolist() == [*range(len(x.shape) - 1)]
