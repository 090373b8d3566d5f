"""A 3-D convolution, plain or transposed, as 2-D convolutions. `frames` builds those."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from slowpath.graph.chains import Step, fusable_tail
from slowpath.graph.mutable import Lowering, MutableGraph, Value
from slowpath.graph.sizes import reshaped, resizable_sizes_of
from slowpath.graph.view import Capabilities, Conv3D, Graph, Op, region
from slowpath.passes.conv import conv3d_transposed
from slowpath.passes.conv.convolving import ConvAttributes, Matches, hold_channels, refuse_16_bits
from slowpath.passes.conv.frames import Depth, Filter, convolve_along_depth, convolve_frames
from slowpath.passes.conv.fusing import apply_steps
from slowpath.passes.conv.weights import arranged, per_channel
from slowpath.results.errors import Reason, Refusal


@dataclass(frozen=True)
class Layer:
    """`steps` are the bias and the activation that follow it."""

    op: Op
    conv: Conv3D
    steps: list[Step]


def as_2d_convolutions(graph: Graph) -> Matches[Layer]:
    can, found = graph.capabilities, {}
    for op in graph.ops:
        if conv := op.conv3d:
            sizes = conv.filter.fixed_shape or (0, 0)
            after = fusable_tail(op.outputs[0], tuple("NDHWC"), sizes[-2 if conv.output_shape else -1], can)
            found[region([op, *after.ops], named_after=op)] = Layer(op, conv, after.steps)
    return Matches("conv3d-as-conv2d", found, partial(forms, can))


def forms(can: Capabilities, found: Layer) -> list[Lowering]:
    conv, sizes = found.conv, found.conv.filter.fixed_shape
    refuse_16_bits(found.op)
    if conv.channels_first:
        raise Refusal(
            Reason.UNSUPPORTED,
            "Its data is channels-first, which 2-D convolutions do not take on every processor.",
        )
    if sizes is None or len(sizes) != 5:
        raise Refusal(Reason.DYNAMIC, "The shape of its filter is only known at run time.")
    weights = filter(None, (conv.filter, conv.bias))
    if not can.computes_weights and not all(each.is_constant for each in weights):
        raise Refusal(Reason.DYNAMIC, "Its weights are computed at run time, so they cannot be rearranged.")
    if (conv.data.shape or (None,))[-1] not in (None, sizes[4 if conv.output_shape else 3]):
        raise Refusal(Reason.UNSUPPORTED, "It is grouped.")
    if conv.output_shape:
        return conv3d_transposed.forms(can, found.op, conv, found.steps)
    can_sum = sizes[0] > 1 and not conv.activation and not _is_along_depth(conv)
    return [partial(_lower, found, is_summed) for is_summed in (False, True)[: 1 + can_sum]]


def _is_along_depth(conv: Conv3D) -> bool:
    return (conv.filter.fixed_shape or ())[1:3] == conv.strides[1:] == (1, 1)


def _lower(found: Layer, is_summed: bool, graph: MutableGraph) -> Value:
    conv, sizes = found.conv, found.conv.filter.fixed_shape
    assert sizes is not None
    x = graph.read(conv.data, (*(conv.data.shape or (None,) * 5)[:4], sizes[3]))
    hold_channels(graph, conv.data, x)
    can_resize = graph.can_resize(conv.data)
    lengths = batch, frames, rows, columns, _ = resizable_sizes_of(graph, x, (1, 2, 3) * can_resize)
    depth = _depth(conv, sizes[0], frames.known)
    bias = per_channel(graph, [conv.bias], sizes[4]) if conv.bias else None
    kernel = Filter(sizes, partial(arranged, graph, conv.filter), bias)
    (_, down, across), (_, *rates) = conv.strides, conv.dilations
    how = ConvAttributes((down, across), (rates[0], rates[1]), conv.padding, conv.activation)
    if _is_along_depth(conv):
        how = replace(how, strides=(depth.stride, 1), dilations=(depth.dilation, 1))
        y = convolve_along_depth(graph, x, lengths, kernel, how, found.op)
    else:
        y = convolve_frames(graph, x, lengths, kernel, depth, how, [(0, 0)] * 2, found.op, is_summed)
    y = apply_steps(graph, y, [found.steps], sizes[4])
    if not _is_along_depth(conv):
        _, rows, columns, _ = resizable_sizes_of(graph, y, (1, 2) * can_resize)
    return reshaped(graph, y, [batch, depth.outputs(frames), rows, columns, sizes[4]], inferred=1)


def _depth(conv: Conv3D, taps: int, frames: int | None) -> Depth:
    stride, rate = conv.strides[0], conv.dilations[0]
    reach = (taps - 1) * rate if conv.padding == "SAME" else 0
    total = reach if frames is None else max(reach - (frames - 1) % stride, 0)
    shifts = (
        tuple(reach // 2 - max(reach - spare, 0) // 2 for spare in range(stride)) if frames is None else ()
    )
    return Depth(taps, stride, rate, (total // 2, total - total // 2), shifts)
