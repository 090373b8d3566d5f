"""SpaceToBatchND, a convolution and BatchToSpaceND as the dilated convolution that they compute."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from slowpath.graph.axes import NHWC, Axes, rearranged
from slowpath.graph.builder import Builder, Lowering, Sliding, Value
from slowpath.graph.chains import (
    Lead,
    Step,
    add_pads,
    apply_steps,
    axes_of,
    fusable_tail,
    lead_of,
    only_reader,
    tail_of,
)
from slowpath.graph.moves import stored_integers, verb
from slowpath.graph.symbolic import Arithmetic
from slowpath.graph.view import Graph, Kind, Op, Pair, Tensor, region
from slowpath.results.errors import Refusal
from slowpath.rewrites.convolving import (
    Matches,
    added,
    filter_sizes,
    is_dynamic_range,
    output_shape,
    padded_for,
    refuse_16_bits,
)

MOST_GAPS = (
    3  # how many times its taps a depthwise filter may grow in TensorFlow, with zeros for the dilation
)


@dataclass(frozen=True)
class Dilation:
    """`pads` are the paddings less the crops, for H and W; None if that is not the same at every size."""

    conv: Op
    shuffles: tuple[Op, Op]
    arithmetic: list[Op]
    before: Lead
    size: dict[str, int]
    rates: Pair
    pads: list[Pair] | None
    steps: list[Step]
    runtime: str


def as_dilated_convolutions(graph: Graph, runtime: str) -> Matches[Dilation]:
    outputs = set(graph.outputs.values())
    has_any = any(verb(op) == "spacetobatchnd" for op in graph.ops)
    found = [_match(op, outputs, runtime) for op in graph.heavy_ops if has_any]
    return Matches("dilated-conv", dict(filter(None, found)), forms, _is_sure)


def _is_sure(found: Dilation) -> bool:
    """XNNPACK runs a dilated convolution at the rate of a plain one."""
    return found.runtime == "litert" and found.conv.conv is not None and not is_dynamic_range(found.conv.conv)


def _match(op: Op, outputs: Collection[Tensor], runtime: str) -> tuple[Op, Dilation] | None:
    conv, size = op.conv, filter_sizes(op)
    if not conv or not size or (conv.strides, conv.dilations) != ((1, 1), (1, 1)) or conv.explicit_padding:
        return None
    lead = lead_of(conv, takes_pads=False)
    spread = lead.source.producer
    if spread is None or verb(spread) != "spacetobatchnd":
        return None
    tail = tail_of(op.outputs[0], axes_of(conv), size["O"], outputs)
    gather = only_reader(tail.end, outputs)
    if gather is None or verb(gather) != "batchtospacend":
        return None
    axes, block = _in_common(lead.axes, tail.axes), stored_integers(spread.inputs[1])
    if not axes or axes[0] != "N" or not block or block != stored_integers(gather.inputs[1]):
        return None
    names = axes[1 : 1 + len(block)]
    if len(names) != len(block) or not set(names) <= {"H", "W"}:
        return None
    rates = dict(zip(names, block, strict=True))
    arithmetic = Arithmetic({spread.inputs[0]: len(axes)})
    pads = _net_pads(arithmetic, spread, gather, names)
    before = _padding_before(spread, axes, {spread, *arithmetic.ops})
    after = fusable_tail(gather.outputs[0], axes, size["O"], outputs)
    members = [*before.ops, *arithmetic.ops, spread, *lead.ops, op, *tail.ops, gather, *after.ops]
    found = Dilation(
        op,
        (spread, gather),
        arithmetic.ops,
        before,
        size,
        (rates.get("H", 1), rates.get("W", 1)),
        pads,
        tail.steps + after.steps,
        runtime,
    )
    return region(members, named_after=op), found


def _padding_before(spread: Op, axes: Axes, inside: set[Op]) -> Lead:
    """A causal layer's padding. The runtimes fuse it only if it comes right before the convolution."""
    lead = Lead(spread.inputs[0], axes)
    op = lead.source.producer
    if op and inside.issuperset(lead.source.consumers) and add_pads(lead, op):
        lead.source, lead.ops = op.inputs[0], [op]
    return lead


def _in_common(before: Axes, after: Axes) -> Axes | None:
    """An axis loses its name on the side where it has size 1."""
    if len(before) != len(after) or any(a and b and a != b for a, b in zip(before, after, strict=True)):
        return None
    axes = tuple(a or b for a, b in zip(before, after, strict=True))
    named = list(filter(None, axes))
    return axes if len(set(named)) == len(named) else None


def _net_pads(arithmetic: Arithmetic, spread: Op, gather: Op, names: Axes) -> list[Pair] | None:
    """What is padded only to reach a multiple of the block is cropped again, and cancels here."""
    paddings, crops = (arithmetic.value_of(op.inputs[2]) for op in (spread, gather))
    if paddings is None or crops is None or not paddings.shape == crops.shape == (len(names), 2):
        return None
    net = {
        name: (front.value, back.value) for name, (front, back) in zip(names, paddings - crops, strict=True)
    }
    return None if any(None in pair for pair in net.values()) else [net.get(name, (0, 0)) for name in "HW"]


def forms(found: Dilation) -> list[Lowering]:
    conv, taps = found.conv.conv, (found.size["H"], found.size["W"])
    assert conv is not None
    refuse_16_bits(found.conv)
    if found.pads is None:
        raise Refusal(
            "Its paddings and crops are computed in a way that slowpath cannot prove for every size."
        )
    pads = added(found.pads, found.before.pads.values())
    if conv.padding == "SAME":
        pads = [
            (front + (size - 1) // 2 * rate, back + size // 2 * rate)
            for (front, back), size, rate in zip(pads, taps, found.rates, strict=True)
        ]
    if min(map(min, pads)) < 0:
        raise Refusal("It crops more than it pads.")
    height, width = ((size - 1) * rate + 1 for size, rate in zip(taps, found.rates, strict=True))
    is_depthwise = found.conv.kind is Kind.DEPTHWISE_CONV
    if is_depthwise and found.runtime == "tensorflow" and height * width > MOST_GAPS * taps[0] * taps[1]:
        raise Refusal("TensorFlow's own depthwise kernel for CPUs takes no dilation.")
    return [partial(_lower, found, pads)]


def _lower(found: Dilation, pads: list[Pair], build: Builder, op: Op) -> Value:
    conv, source, axes = found.conv.conv, found.before.source, found.before.axes
    assert conv is not None and conv.filter.shape is not None
    taps, channels = (found.size["H"], found.size["W"]), found.size["O"]
    x = rearranged(build, build.input(source, source.shape or (None,) * len(axes)), axes, NHWC)
    is_depthwise = found.conv.kind is Kind.DEPTHWISE_CONV
    how = Sliding(dilations=found.rates, activation=conv.activation, depthwise=is_depthwise)
    x, how = padded_for(build, x, pads, taps, how)
    kernel, bias = (
        build.input(conv.filter, conv.filter.shape),
        build.input(conv.bias, (channels,)) if conv.bias else None,
    )
    y = build.convolve(x, kernel, bias, how, found.conv, output_shape(x, taps, how, channels))
    return rearranged(build, apply_steps(build, y, [found.steps], channels), NHWC, axes)
