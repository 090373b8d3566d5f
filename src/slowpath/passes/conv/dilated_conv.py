"""SpaceToBatchND, convolutions and BatchToSpaceND as the dilated convolutions that they compute."""

from __future__ import annotations

from functools import partial

from slowpath.graph.axes import NHWC, rearranged
from slowpath.graph.builder import Builder, Lowering, Sliding, Value
from slowpath.graph.chains import apply_steps
from slowpath.graph.dilation import Dilation, Stage, dilation_from
from slowpath.graph.view import Graph, Kind, Op, Pair
from slowpath.passes.conv.convolving import (
    Matches,
    added,
    is_dynamic_range,
    output_shape,
    padded_for,
    refuse_16_bits,
)
from slowpath.results.errors import Reason, Refusal

# How many times its taps a depthwise filter may grow in TensorFlow, with zeros for the dilation.
MOST_GAPS = 3
NOTHING = [(0, 0), (0, 0)]


def as_dilated_convolutions(graph: Graph, runtime: str) -> Matches[Dilation]:
    outputs = set(graph.outputs.values())
    found = dict(filter(None, (dilation_from(op, outputs) for op in graph.heavy_ops)))

    def is_sure(match: Dilation) -> bool:
        """XNNPACK runs a dilated convolution at the rate of a plain one."""
        return runtime == "litert" and not rounds_its_input(match)

    return Matches("dilated-conv", found, partial(forms, runtime), is_sure)


def rounds_its_input(found: Dilation) -> bool:
    return any(is_dynamic_range(stage.conv) for stage in found.stages)


def forms(runtime: str, found: Dilation) -> list[Lowering]:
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
        if is_wide and stage.op.kind is Kind.DEPTHWISE_CONV and runtime == "tensorflow":
            raise Refusal(Reason.UNSUPPORTED, "TensorFlow's own depthwise kernel for CPUs takes no dilation.")
    return [partial(_lower, found, own, crops)]


def _same_padding(stage: Stage, rates: Pair) -> list[Pair]:
    if stage.conv.padding != "SAME":
        return NOTHING
    return [((size - 1) // 2 * rate, size // 2 * rate) for size, rate in zip(stage.taps, rates, strict=True)]


def _lower(found: Dilation, pads: list[list[Pair]], crops: list[Pair], build: Builder, op: Op) -> Value:
    source, axes = found.before.source, found.before.axes
    x = rearranged(build, build.input(source, source.shape or (None,) * len(axes)), axes, NHWC)
    for stage, amounts in zip(found.stages, pads, strict=True):
        x = _dilated(build, x, stage, found.rates, amounts)
    if crops != NOTHING:
        sizes = (size and size - sum(crop) for size, crop in zip(x.shape[1:3], crops, strict=True))
        bounds = {axis: (front, -back or None, 1) for axis, (front, back) in enumerate(crops, 1)}
        x = build.window(x, bounds, (x.shape[0], *sizes, x.shape[3]))
    return rearranged(build, x, NHWC, axes)


def _dilated(build: Builder, x: Value, stage: Stage, rates: Pair, pads: list[Pair]) -> Value:
    conv, channels = stage.conv, stage.channels
    assert conv.filter.shape is not None
    how = Sliding(dilations=rates, activation=conv.activation, depthwise=stage.op.kind is Kind.DEPTHWISE_CONV)
    x, how = padded_for(build, x, pads, stage.taps, how)
    kernel = build.input(conv.filter, conv.filter.shape)
    bias = build.input(conv.bias, (channels,)) if conv.bias else None
    y = build.convolve(x, kernel, bias, how, stage.op, output_shape(x, stage.taps, how, channels))
    return apply_steps(build, y, [stage.steps], channels)
