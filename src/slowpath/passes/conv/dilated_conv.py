"""SpaceToBatchND, convolutions and BatchToSpaceND as the dilated convolutions that they compute."""

from __future__ import annotations

from functools import partial

from slowpath.graph.axes import NHWC, hold_axes, rearranged
from slowpath.graph.dilation import Dilation, Stage, dilation_from
from slowpath.graph.mutable import Lowering, MutableGraph, Value
from slowpath.graph.view import Capabilities, Graph, Kind, Pair
from slowpath.passes.conv.convolving import (
    ConvAttributes,
    Matches,
    added,
    convolve,
    is_dynamic_range,
    padded_for,
    refuse_16_bits,
)
from slowpath.passes.conv.fusing import apply_steps
from slowpath.results.errors import Reason, Refusal

# How many times its taps a depthwise filter may grow, with zeros in place of the dilation.
MOST_GAPS = 3
NOTHING = [(0, 0), (0, 0)]


def as_dilated_convolutions(graph: Graph) -> Matches[Dilation]:
    can = graph.capabilities
    found = dict(filter(None, (dilation_from(op, can) for op in graph.heavy_ops)))
    return Matches(
        "dilated-conv",
        found,
        partial(forms, can),
        lambda each: can.dilates_freely and not rounds_its_input(each),
    )


def rounds_its_input(found: Dilation) -> bool:
    return any(is_dynamic_range(stage.conv) for stage in found.stages)


def forms(can: Capabilities, found: Dilation) -> list[Lowering]:
    own = [_same_padding(stage, found.rates) for stage in found.stages]
    # Zeros between two convolutions lie beyond the crops, so the cropped part has to be computed too.
    crops = NOTHING if all(pads == NOTHING for pads in own[1:]) else found.crops
    if found.pads is None or crops is None:
        raise Refusal(
            Reason.DYNAMIC,
            "Its paddings and crops are computed in a way that slowpath cannot prove for every size.",
        )
    own[0] = added(added(own[0], crops), added(found.pads, found.before.pads.values()))
    if min(map(min, own[0])) < 0:
        raise Refusal(Reason.UNSUPPORTED, "It crops more than it pads.")
    for stage in found.stages:
        refuse_16_bits(stage.op)
        height, width = ((size - 1) * rate + 1 for size, rate in zip(stage.taps, found.rates, strict=True))
        is_wide = height * width > MOST_GAPS * stage.taps[0] * stage.taps[1]
        if is_wide and stage.op.kind is Kind.DEPTHWISE_CONV and not can.dilates_freely:
            raise Refusal(Reason.UNSUPPORTED, "TensorFlow's own depthwise kernel for CPUs takes no dilation.")
    return [partial(_lower, found, own, crops)]


def _same_padding(stage: Stage, rates: Pair) -> list[Pair]:
    if stage.conv.padding != "SAME":
        return NOTHING
    return [((size - 1) // 2 * rate, size // 2 * rate) for size, rate in zip(stage.taps, rates, strict=True)]


def _lower(found: Dilation, pads: list[list[Pair]], crops: list[Pair], graph: MutableGraph) -> Value:
    source, axes = found.before.source, found.before.axes
    x = graph.read(source, source.shape or (None,) * len(axes))
    if found.counts_on_sizes:
        hold_axes(graph, x, axes)
    x = rearranged(graph, x, axes, NHWC, found.counts_on_sizes)
    for stage, amounts in zip(found.stages, pads, strict=True):
        x = _dilated(graph, x, stage, found.rates, amounts)
    if crops != NOTHING:
        sizes = (size and size - sum(crop) for size, crop in zip(x.shape[1:3], crops, strict=True))
        bounds = {axis: (front, -back or None, 1) for axis, (front, back) in enumerate(crops, 1)}
        x = graph.window(x, bounds, (x.shape[0], *sizes, x.shape[3]))
    return rearranged(graph, x, NHWC, axes, found.counts_on_sizes)


def _dilated(graph: MutableGraph, x: Value, stage: Stage, rates: Pair, pads: list[Pair]) -> Value:
    conv, channels = stage.conv, stage.channels
    assert conv.filter.shape is not None
    how = ConvAttributes(
        dilations=rates, activation=conv.activation, depthwise=stage.op.kind is Kind.DEPTHWISE_CONV
    )
    x, how = padded_for(graph, x, pads, stage.taps, how)
    kernel = graph.read(conv.filter, conv.filter.shape)
    bias = graph.read(conv.bias, (channels,)) if conv.bias else None
    y = convolve(graph, x, kernel, bias, how, stage.op)
    return apply_steps(graph, y, [stage.steps], channels)
