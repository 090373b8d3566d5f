"""One convolution for each channel, between a split and a concatenation, as one depthwise convolution."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

from slowpath.graph.axes import NHWC, Axes, rearranged
from slowpath.graph.branches import Branch, Branches, with_channels
from slowpath.graph.builder import Builder, Lowering, Sliding, Value
from slowpath.graph.chains import Step, apply_steps, filter_sizes, fusable_tail, only_reader
from slowpath.graph.moves import axis_of, verb
from slowpath.graph.view import Graph, Op, region
from slowpath.passes.conv.convolving import (
    Matches,
    added,
    is_dynamic_range,
    output_shape,
    padded_for,
    refuse_16_bits,
)
from slowpath.results.errors import Reason, Refusal

LANES = 16  # output channels that a convolution's kernel computes at once
MANY = 8  # branches


@dataclass(frozen=True)
class Split:
    """`branches` are in the order in which `join` takes them. `axes` are its output's."""

    branches: list[Branch]
    join: Op
    axes: Axes
    size: dict[str, int]
    after: list[Step]
    runtime: str


def as_depthwise_convolutions(graph: Graph, runtime: str) -> Matches[Split]:
    outputs = set(graph.outputs.values())
    finder = Branches(outputs)
    narrow = [(op, size["O"]) for op in graph.heavy_ops if (size := filter_sizes(op)) and size["I"] == 1]
    by_end = {branch.tail.end: branch for each in narrow if (branch := finder.through(*each))}
    found = {}
    for join in dict.fromkeys(only_reader(end, outputs) for end in by_end):
        if join is None or verb(join) not in ("concat", "pack") or "activation" in join.options:
            continue
        pieces = join.inputs[:-1] if join.type == "ConcatV2" else join.inputs
        branches = [by_end[piece] for piece in pieces if piece in by_end]
        if len(branches) < max(2, len(pieces)) or len(set(map(_outline, branches))) > 1:
            continue
        axes = with_channels(branches[0].tail.axes, axis_of(join), is_new=verb(join) == "pack")
        if axes and (size := filter_sizes(branches[0].conv)):
            after = fusable_tail(join.outputs[0], axes, size["O"] * len(branches), outputs)
            members = [*(op for branch in branches for op in branch.ops), join, *after.ops]
            found[region(members, named_after=join)] = Split(branches, join, axes, size, after.steps, runtime)
    return Matches("one-depthwise-conv", found, forms, _is_sure)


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


def forms(found: Split) -> list[Lowering]:
    first = found.branches[0]
    conv = first.conv.conv
    assert conv is not None
    refuse_16_bits(first.conv)
    if found.runtime == "litert":
        _refuse_what_cannot_be_joined(found)
    strides = conv.strides
    if "H" not in first.pick.axes and first.lead.pads["H"] == (0, 0) and not conv.explicit_padding:
        strides = (strides[1], strides[1])  # over a single row, any stride gives that row
    if found.runtime == "tensorflow" and strides[0] != strides[1]:
        raise Refusal(
            Reason.UNSUPPORTED, "Its two strides differ, which TensorFlow's depthwise kernel does not take."
        )
    padding = "SAME" if conv.padding == "SAME" else "VALID"
    return [
        partial(_lower, found, Sliding(strides, conv.dilations, padding, conv.activation, depthwise=True))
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


def _lower(found: Split, how: Sliding, build: Builder, op: Op) -> Value:
    first, count = found.branches[0], len(found.branches)
    convs = [branch.conv.conv for branch in found.branches if branch.conv.conv]
    taps, multiplier = (found.size["H"], found.size["W"]), found.size["O"]
    pads = added(first.lead.pads.values(), convs[0].explicit_padding or [(0, 0)] * 2)
    x, how = padded_for(build, _channels_read(build, found), pads, taps, how)
    biases = [conv.bias for conv in convs if conv.bias]
    bias = build.per_channel(biases, multiplier) if biases else None
    shape = output_shape(x, taps, how, count * multiplier)
    y = build.convolve(x, build.depthwise_filter(convs), bias, how, first.conv, shape)
    y = apply_steps(build, y, [branch.tail.steps for branch in found.branches], multiplier)
    y = apply_steps(build, y, [found.after], count * multiplier)
    return rearranged(build, y, NHWC, found.axes)


def _channels_read(build: Builder, found: Split) -> Value:
    """One channel for each branch, in the branches' order, as NHWC."""
    pick, channels = found.branches[0].pick, [branch.pick.channel for branch in found.branches]
    axis, declared = pick.axes.index("C"), pick.source.shape or (None,) * len(pick.axes)
    shape = (*declared[:axis], len(channels), *declared[axis + 1 :])
    x = build.input(pick.source, (*declared[:axis], pick.count, *declared[axis + 1 :]))
    if channels != [*range(channels[0], channels[0] + len(channels))]:
        x = build.take(x, channels, axis)
    elif len(channels) != pick.count:
        x = build.window(x, {axis: (channels[0], channels[-1] + 1, 1)}, shape)
    return rearranged(build, x, pick.axes, NHWC)
