"""Convolutions between a SpaceToBatchND and a BatchToSpaceND, which make them dilated."""

from __future__ import annotations

from dataclasses import dataclass, replace

from slowpath.graph.axes import Axes
from slowpath.graph.chains import (
    Lead,
    Step,
    Tail,
    add_pads,
    axes_of,
    filter_sizes,
    fusable_tail,
    lead_of,
    tail_of,
)
from slowpath.graph.resizing import counts_on_sizes
from slowpath.graph.symbolic import Arithmetic
from slowpath.graph.view import Array, Capabilities, Convolution, Op, Pair, region


@dataclass(frozen=True)
class Stage:
    """One of the convolutions, and the elementwise steps that follow it."""

    op: Op
    conv: Convolution
    taps: Pair
    channels: int
    steps: list[Step]


@dataclass(frozen=True)
class Dilation:
    """`pads` are the paddings less the `crops`, for H and W. Each is None if it depends on the size."""

    stages: list[Stage]
    shuffles: tuple[Op, Op]
    arithmetic: list[Op]
    before: Lead
    rates: Pair
    pads: list[Pair] | None
    crops: list[Pair] | None
    counts_on_sizes: bool


def dilation_from(op: Op, can: Capabilities) -> tuple[Op, Dilation] | None:
    """The region whose first convolution is `op`."""
    lead = lead_of(op.conv, takes_pads=False) if op.conv else None
    spread = lead.source.producer if lead else None
    if lead is None or spread is None or spread.operation != "space_to_batch_nd":
        return None
    if (between := _up_to_batch_to_space(op, can)) is None:
        return None
    stages, inner, tail = between
    gather = tail.end.consumers[0]
    axes, block = _in_common(lead.axes, tail.axes), spread.inputs[1].integers
    if not axes or axes[0] != "N" or not block or block != gather.inputs[1].integers:
        return None
    names = axes[1 : 1 + len(block)]
    if len(names) != len(block) or not set(names) <= {"H", "W"}:
        return None
    rates = dict(zip(names, block, strict=True))
    arithmetic = Arithmetic({spread.inputs[0]: len(axes)})
    paddings, crops = (arithmetic.value_of(each.inputs[2]) for each in (spread, gather))
    # What is padded only to reach a multiple of the block is cropped again, and cancels here.
    is_known = paddings is not None and crops is not None and paddings.shape == crops.shape
    pads = _amounts(paddings - crops, names) if is_known and paddings is not None else None
    before = _padding_before(spread, axes, {spread, *arithmetic.ops})
    after = fusable_tail(gather.outputs[0], axes, stages[-1].channels, can)
    stages[-1] = replace(stages[-1], steps=tail.steps + after.steps)
    members = [*before.ops, *arithmetic.ops, spread, *lead.ops, *inner, gather, *after.ops]
    along = (rates.get("H", 1), rates.get("W", 1))
    amounts = pads, _amounts(crops, names)
    found = Dilation(
        stages, (spread, gather), arithmetic.ops, before, along, *amounts, counts_on_sizes(members)
    )
    return region(members, named_after=op), found


def _up_to_batch_to_space(op: Op, can: Capabilities) -> tuple[list[Stage], list[Op], Tail] | None:
    """The convolutions from `op` on, all the ops on the way, and what follows the last convolution."""
    stages, ops = [], []
    while (conv := op.conv) and (size := filter_sizes(op)):
        if (conv.strides, conv.dilations) != ((1, 1), (1, 1)) or conv.explicit_padding:
            break
        tail = tail_of(op.outputs[0], axes_of(conv), size["O"], can)
        stages.append(Stage(op, conv, (size["H"], size["W"]), size["O"], tail.steps))
        ops += [op, *tail.ops]
        if (reader := tail.end.only_reader) is None:
            break
        if reader.operation == "batch_to_space_nd":
            return stages, ops, tail
        if (
            not reader.conv
            or reader.conv.data is not tail.end
            or not _in_common(tail.axes, axes_of(reader.conv))
        ):
            break
        op = reader
    return None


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


def _amounts(formulas: Array | None, names: Axes) -> list[Pair] | None:
    """For H and W, from one row for each of `names`."""
    if formulas is None or formulas.shape != (len(names), 2):
        return None
    rows = {name: (front.value, back.value) for name, (front, back) in zip(names, formulas, strict=True)}
    return None if any(None in pair for pair in rows.values()) else [rows.get(name, (0, 0)) for name in "HW"]
