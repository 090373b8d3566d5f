"""One convolution for each channel, between a split and a concatenation, as one depthwise convolution."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

from slowpath.graph.axes import NHWC, Axes, hold_axes, rearranged
from slowpath.graph.branches import Branch, Branches, with_channels
from slowpath.graph.chains import Step, filter_sizes, fusable_tail
from slowpath.graph.moves import axis_of
from slowpath.graph.mutable import Lowering, MutableGraph, Value
from slowpath.graph.resizing import counts_on_sizes
from slowpath.graph.view import Capabilities, Graph, Op, region
from slowpath.passes.conv.convolving import (
    LANES,
    ConvAttributes,
    Matches,
    added,
    convolve,
    is_dynamic_range,
    padded_for,
    refuse_16_bits,
)
from slowpath.passes.conv.fusing import apply_steps
from slowpath.passes.conv.weights import depthwise_filter, per_channel
from slowpath.results.errors import Reason, Refusal

MANY = 8  # branches


@dataclass(frozen=True)
class Split:
    """`branches` are in the order in which `join` takes them. `axes` are its output's."""

    branches: list[Branch]
    join: Op
    axes: Axes
    size: dict[str, int]
    after: list[Step]


def as_depthwise_convolutions(graph: Graph) -> Matches[Split]:
    can, finder = graph.capabilities, Branches(graph.capabilities)
    narrow = [(op, size["O"]) for op in graph.heavy_ops if (size := filter_sizes(op)) and size["I"] == 1]
    by_end = {branch.tail.end: branch for each in narrow if (branch := finder.through(*each))}
    found = {}
    for join in dict.fromkeys(end.only_reader for end in by_end):
        if join is None or join.operation not in ("concat", "pack") or join.activation:
            continue
        pieces = join.inputs[:-1] if join.type == "ConcatV2" else join.inputs
        branches = [by_end[piece] for piece in pieces if piece in by_end]
        if len(branches) < max(2, len(pieces)) or len(set(map(_outline, branches))) > 1:
            continue
        axes = with_channels(branches[0].tail.axes, axis_of(join), is_new=join.operation == "pack")
        if axes and (size := filter_sizes(branches[0].conv)):
            after = fusable_tail(join.outputs[0], axes, size["O"] * len(branches), can)
            members = [*(op for branch in branches for op in branch.ops), join, *after.ops]
            found[region(members, named_after=join)] = Split(branches, join, axes, size, after.steps)
    return Matches("one-depthwise-conv", found, partial(forms, can), _is_sure)


def _is_sure(found: Split) -> bool:
    return len(found.branches) >= MANY and found.size["O"] < LANES // 2


def _outline(branch: Branch) -> Hashable:
    """All that the branches of one depthwise convolution have in common."""
    conv = branch.conv.conv
    assert conv is not None
    return (
        (branch.pick.source, branch.pick.axes, *branch.lead.pads.values(), branch.tail.axes),
        (
            branch.conv.type,
            conv.filter.shape,
            conv.strides,
            conv.dilations,
            conv.padding,
            conv.explicit_padding,
        ),
        (conv.bias is None, conv.activation),
        *((step.op.type, step.position, *sorted(step.op.options.items())) for step in branch.tail.steps),
    )


def forms(can: Capabilities, found: Split) -> list[Lowering]:
    first = found.branches[0]
    conv = first.conv.conv
    assert conv is not None
    refuse_16_bits(first.conv)
    if not can.computes_weights:
        _refuse_what_cannot_be_joined(found)
    strides = conv.strides
    if "H" not in first.pick.axes and first.lead.pads["H"] == (0, 0) and not conv.explicit_padding:
        strides = (strides[1], strides[1])  # over a single row, any stride gives that row
    if not can.uneven_strides and strides[0] != strides[1]:
        raise Refusal(
            Reason.UNSUPPORTED, "Its two strides differ, which TensorFlow's depthwise kernel does not take."
        )
    padding = "SAME" if conv.padding == "SAME" else "VALID"
    return [
        partial(
            _lower, found, ConvAttributes(strides, conv.dilations, padding, conv.activation, depthwise=True)
        )
    ]


def _refuse_what_cannot_be_joined(found: Split) -> None:
    convs = [branch.conv.conv for branch in found.branches if branch.conv.conv]
    if not all(conv.filter.is_constant and (not conv.bias or conv.bias.is_constant) for conv in convs):
        raise Refusal(Reason.DYNAMIC, "Its weights are computed at run time.")
    if any(map(is_dynamic_range, convs)):
        raise Refusal(
            Reason.PRECISION, "It has dynamic-range weights, so each branch rounds its input in its own way."
        )

    def scales(branch: Branch) -> Hashable:
        steps = [tensor for step in branch.tail.steps for tensor in (*step.op.inputs, *step.op.outputs)]
        return tuple(tensor.quantization for tensor in (branch.conv.outputs[0], *steps))

    is_kept = all(
        branch.conv.inputs[0].quantization == branch.pick.source.quantization
        and branch.tail.end.quantization == found.join.outputs[0].quantization
        for branch in found.branches
    )
    if not is_kept or len(set(map(scales, found.branches))) > 1:
        raise Refusal(
            Reason.PRECISION,
            "Its branches quantize their activations with different scales, and one op has one.",
        )


def _lower(found: Split, how: ConvAttributes, graph: MutableGraph) -> Value:
    first, count = found.branches[0], len(found.branches)
    convs = [branch.conv.conv for branch in found.branches if branch.conv.conv]
    taps, multiplier = (found.size["H"], found.size["W"]), found.size["O"]
    pads = added(first.lead.pads.values(), convs[0].explicit_padding or [(0, 0)] * 2)
    holds = counts_on_sizes(op for branch in found.branches for op in branch.ops)
    x, how = padded_for(graph, _channels_read(graph, found, holds), pads, taps, how)
    biases = [conv.bias for conv in convs if conv.bias]
    bias = per_channel(graph, biases, multiplier) if biases else None
    y = convolve(graph, x, depthwise_filter(graph, convs), bias, how, first.conv)
    y = apply_steps(graph, y, [branch.tail.steps for branch in found.branches], multiplier)
    y = apply_steps(graph, y, [found.after], count * multiplier)
    return rearranged(graph, y, NHWC, found.axes, holds)


def _channels_read(graph: MutableGraph, found: Split, holds: bool) -> Value:
    """One channel for each branch, in the branches' order, as NHWC."""
    pick, channels = found.branches[0].pick, [branch.pick.channel for branch in found.branches]
    axis, declared = pick.axes.index("C"), pick.source.shape or (None,) * len(pick.axes)
    shape = (*declared[:axis], len(channels), *declared[axis + 1 :])
    x = graph.read(pick.source, (*declared[:axis], pick.count, *declared[axis + 1 :]))
    if holds:
        hold_axes(graph, x, pick.axes)
    # Slices pass over any channels that a caller adds.
    may_have_more = graph.capabilities.resizable and not holds and "slice" in pick.op.operation
    if channels != [*range(channels[0], channels[0] + len(channels))]:
        x = graph.take(x, channels, axis)
    elif len(channels) != pick.count or may_have_more:
        x = graph.window(x, {axis: (channels[0], channels[-1] + 1, 1)}, shape)
    return rearranged(graph, x, pick.axes, NHWC, holds)
