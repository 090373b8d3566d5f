"""Layer normalization with fewer passes over its input."""

from __future__ import annotations

from functools import partial

from slowpath.graph.mutable import Lowering, MutableGraph, Value
from slowpath.graph.view import Graph, Op, Tensor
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


@pattern("add")
def centre_first(view: Graph, op: Op) -> Lowering | None:
    """tf.nn.batch_normalization's x * s + (beta - mean * s) is cheap only while s is small.

    In a layer normalization s is as large as x, and (x - mean) * s + beta takes fewer passes.
    """
    for left, right in (op.inputs, op.inputs[::-1]):
        scaled, offset = _plain(left, "mul"), _plain(right, "sub", "mul")
        moved = _plain(offset.inputs[1], "mul") if offset and offset.operation == "sub" else offset
        if not (scaled and offset and moved):
            continue
        for x, scale in (scaled.inputs, scaled.inputs[::-1]):
            centre = next((each for each in moved.inputs if each is not scale), x)
            if moved is offset:  # without beta, it is x * s + -mean * s
                centre = negated.inputs[0] if (negated := centre.made_by("neg")) else x
            mean = centre.made_by("mean")
            if scale in moved.inputs and mean and mean.inputs[0] is x and scale.shape == x.shape is not None:
                beta = None if moved is offset else offset.inputs[0]
                return partial(_centred_first, op, x, centre, scale, beta)
    return None


def _centred_first(
    op: Op, x: Tensor, mean: Tensor, scale: Tensor, beta: Tensor | None, graph: MutableGraph
) -> Value:
    steps = [("mul", each) for each in _factors(scale)] + ([("add", beta)] if beta else [])
    y = graph.emit("sub", [graph.read(x), graph.read(mean)])
    for at, (operation, other) in enumerate(steps, 1):
        activation = op.activation if at == len(steps) else None
        like = Value.like(op.output) if at == len(steps) else y
        y = graph.emit(operation, [y, graph.read(other)], like=like, activation=activation)
    return y


@pattern("mul")
def scale_in_turn(view: Graph, op: Op) -> Lowering | None:
    """x * (r * gamma), where r * gamma is as large as x, as (x * r) * gamma. A layer may then take gamma."""
    for x, scale in (op.inputs, op.inputs[::-1]):
        if scale.only_reader and scale.shape == x.shape is not None and len(factors := _factors(scale)) == 2:

            def lower(graph: MutableGraph, x: Tensor = x, factors: list[Tensor] = factors) -> Value:
                y = graph.emit("mul", [graph.read(x), graph.read(factors[0])])
                return graph.emit("mul", [y, graph.read(factors[1])], activation=op.activation)

            return lower
    return None


def _factors(scale: Tensor) -> list[Tensor]:
    """A reciprocal deviation and then gamma, if both are smaller than their product."""
    product = scale.made_by("mul")
    factors = sorted(product.inputs, key=lambda each: not each.made_by("rsqrt")) if product else []
    is_outer = product and not product.activation and all(each.shape != scale.shape for each in factors)
    return factors if is_outer and factors[0].made_by("rsqrt") else [scale]


def _plain(x: Tensor, *operations: str) -> Op | None:
    op = x.made_by(*operations, alone=True)
    return None if op is None or op.activation else op


def _axes(mean: Op) -> frozenset[int] | None:
    axes, rank = mean.inputs[1].integers, len(mean.inputs[0].shape or ())
    return None if axes is None or not rank else frozenset(axis % rank for axis in axes)
