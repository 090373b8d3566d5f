"""Dense layers without the reshapes around them."""

from __future__ import annotations

from slowpath.graph.mutable import Lowering, MutableGraph, Value
from slowpath.graph.view import Graph, Op, Tensor
from slowpath.passes.fusion.products import weights_of
from slowpath.passes.pattern import pattern


@pattern("reshape")
def dense_without_flattening(view: Graph, op: Op) -> Lowering | None:
    """tf.tensordot works out its reshapes at run time, which breaks XNNPACK's graph at every dense layer."""
    dense = op.inputs[0].made_by("fully_connected", alone=True)
    flatten = dense and dense.inputs[0].made_by("reshape")
    has_computed_sizes = len(op.inputs) > 1 and op.inputs[1].producer
    if not (has_computed_sizes and dense and flatten and (stored := weights_of(dense))):
        return None
    x, shape, (units, depth) = flatten.inputs[0], op.output.shape, stored[0].shape
    measured = _leading_sizes_from(op.inputs[1])
    # The converter flattens straight from what went into an earlier reshape, as when heads are joined.
    if measured and (earlier := measured.made_by("reshape")) and earlier.inputs[0] is x:
        x = measured
    if not x.shape or not shape or x.shape[-1] != depth or shape != (*x.shape[:-1], units):
        return None
    follows_x = measured is x
    if shape.count(None) != 1 and not follows_x:
        return None
    inputs, output = [x, *dense.inputs[1:]], Value.like(op.output)

    def lower(graph: MutableGraph) -> Value:
        if not follows_x:
            graph.hold_sizes(graph.read(x), shape.index(None))
        return graph.copy(dense, [*map(graph.read, inputs)], [output], keep_num_dims=True)[0]

    return lower


def _leading_sizes_from(sizes: Tensor) -> Tensor | None:
    """The tensor whose sizes these start with, all but its last."""
    joined = sizes.made_by("concat")
    picked = joined and joined.inputs[0].made_by("gather")
    measured = picked and picked.inputs[0].made_by("shape")
    if not picked or not measured:
        return None
    x = measured.inputs[0]
    return x if picked.inputs[1].integers == [*range(len(x.shape or ()) - 1)] else None
