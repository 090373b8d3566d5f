"""A 3-D convolution, plain or transposed, as 2-D convolutions. `frames` builds those."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from slowpath.graph.builder import Builder, Lowering, Sliding, Value
from slowpath.graph.chains import Step, apply_steps, fusable_tail
from slowpath.graph.sizes import Size, reshaped, sizes_of
from slowpath.graph.view import Graph, Op, Volume, region
from slowpath.passes.conv import conv3d_transposed
from slowpath.passes.conv.convolving import Matches, refuse_16_bits
from slowpath.passes.conv.frames import Depth, Filter, convolve_along_depth, convolve_frames
from slowpath.results.errors import Reason, Refusal


@dataclass(frozen=True)
class Conv3D:
    """`steps` are the bias and the activation that follow it."""

    op: Op
    volume: Volume
    steps: list[Step]


def as_2d_convolutions(graph: Graph) -> Matches[Conv3D]:
    outputs, found = set(graph.outputs.values()), {}
    for op in graph.ops:
        if volume := op.volume:
            sizes = volume.filter.fixed_shape or (0, 0)
            after = fusable_tail(
                op.outputs[0], tuple("NDHWC"), sizes[-2 if volume.output_shape else -1], outputs
            )
            found[region([op, *after.ops], named_after=op)] = Conv3D(op, volume, after.steps)
    return Matches("conv3d-as-conv2d", found, forms)


def forms(found: Conv3D) -> list[Lowering]:
    volume, sizes = found.volume, found.volume.filter.fixed_shape
    refuse_16_bits(found.op)
    if volume.channels_first:
        raise Refusal(
            Reason.UNSUPPORTED,
            "Its data is channels-first, which 2-D convolutions do not take on every processor.",
        )
    if sizes is None or len(sizes) != 5:
        raise Refusal(Reason.DYNAMIC, "The shape of its filter is only known at run time.")
    weights = filter(None, (volume.filter, volume.bias))
    is_litert = found.op.type.isupper()
    if is_litert and not all(each.is_constant for each in weights):
        raise Refusal(Reason.DYNAMIC, "Its weights are computed at run time, so they cannot be rearranged.")
    if (volume.data.shape or (None,))[-1] not in (None, sizes[4 if volume.output_shape else 3]):
        raise Refusal(Reason.UNSUPPORTED, "It is grouped.")
    if volume.output_shape:
        return conv3d_transposed.forms(found.op, volume, found.steps)
    can_sum = sizes[0] > 1 and not volume.activation and not _is_along_depth(volume)
    return [partial(_lower, found, is_summed) for is_summed in (False, True)[: 1 + can_sum]]


def _is_along_depth(volume: Volume) -> bool:
    return (volume.filter.fixed_shape or ())[1:3] == volume.strides[1:] == (1, 1)


def _lower(found: Conv3D, is_summed: bool, build: Builder, op: Op) -> Value:
    volume, sizes = found.volume, found.volume.filter.fixed_shape
    assert sizes is not None
    x = build.input(volume.data, (*(volume.data.shape or (None,) * 5)[:4], sizes[3]))
    batch, frames, *plane, _ = sizes_of(build, x)
    depth = _depth(build, volume, sizes[0], frames)
    bias = build.per_channel([volume.bias], sizes[4]) if volume.bias else None
    kernel = Filter(sizes, lambda arrange: build.weights(volume.filter, arrange, 1), bias)
    (_, down, across), (_, *rates) = volume.strides, volume.dilations
    how = Sliding((down, across), (rates[0], rates[1]), volume.padding, volume.activation)
    if _is_along_depth(volume):
        y = convolve_along_depth(build, x, kernel, depth, how, found.op)
    else:
        y = convolve_frames(build, x, kernel, depth, how, [(0, 0)] * 2, found.op, is_summed)
    y = apply_steps(build, y, [found.steps], sizes[4])
    rows, columns = (
        (size - (1 if volume.padding == "SAME" else (taps - 1) * rate + 1)) // stride + 1
        for size, taps, stride, rate in zip(plane, sizes[1:3], how.strides, rates, strict=True)
    )
    return reshaped(build, y, [batch, depth.outputs(frames), rows, columns, sizes[4]])


def _depth(build: Builder, volume: Volume, taps: int, frames: Size) -> Depth:
    stride, rate = volume.strides[0], volume.dilations[0]
    reach = (taps - 1) * rate if volume.padding == "SAME" else 0
    total = Size(build, reach)
    if reach and stride > 1:
        total = ((frames - 1) // stride * stride + (reach + 1)).beyond(frames)
    return Depth(taps, stride, rate, (total // 2, total - total // 2))
