"""Layer normalization with fewer passes over its input."""

from __future__ import annotations

from slowpath.graph.mutable import Lowering
from slowpath.graph.view import Graph, Op
from slowpath.passes.pattern import pattern

MOST_READERS = 8  # that are searched for a subtraction to share


@pattern("sub")
def drop_mean_correction(view: Graph, op: Op) -> Lowering | None:
    """tf.nn.moments takes mean(x - mean(x)) squared, which is zero up to rounding, off the variance."""
    variance, square = op.inputs[0].made_by("mean"), op.inputs[1].made_by("square")
    residue = square and square.inputs[0].made_by("mean")
    centred = residue and residue.inputs[0].made_by("sub")
    spread = variance and variance.inputs[0].made_by("squared_difference")
    if not (variance and residue and centred and spread) or centred.activation:
        return None
    x, mean = centred.inputs[0], centred.inputs[1].made_by("mean")
    if not mean or mean.inputs[0] is not x or spread.inputs != centred.inputs:
        return None
    axes = {_axes(each) for each in (variance, residue, mean)}
    kept = [bool(each.options.get("keep_dims")) for each in (variance, residue, mean)]
    is_alike = len(axes) == 1 and None not in axes and kept[0] == kept[1] and kept[2]
    return (lambda graph: graph.read(op.inputs[0])) if is_alike and op.activation in (None, "RELU") else None


@pattern("squared_difference")
def square_the_centred(view: Graph, op: Op) -> Lowering | None:
    """XNNPACK takes the mean of a square in one pass, and x - mean is needed anyway."""
    readers = op.inputs[1].consumers
    subs = (each for each in readers if each.operation == "sub" and not (each.activation or each.is_guarded))
    centred = len(readers) <= MOST_READERS and next((each for each in subs if each.inputs == op.inputs), None)
    return (lambda graph: graph.emit("square", [graph.read(centred.output)])) if centred else None


def _axes(mean: Op) -> frozenset[int] | None:
    axes, rank = mean.inputs[1].integers, len(mean.inputs[0].shape or ())
    return None if axes is None or not rank else frozenset(axis % rank for axis in axes)
