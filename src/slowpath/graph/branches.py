"""Convolutions that each read one channel of the same tensor, and whose outputs are joined again."""

from __future__ import annotations

from dataclasses import dataclass

from slowpath.graph.axes import RANKS, Axes, named_by, selection_of
from slowpath.graph.chains import Lead, Tail, axes_of, lead_of, tail_of
from slowpath.graph.moves import axis_of, data_of
from slowpath.graph.view import Capabilities, Op, Tensor


@dataclass(frozen=True)
class Pick:
    """`op` takes one `channel` out of `source`, which has `count` of them if that is known."""

    op: Op
    source: Tensor
    axes: Axes
    channel: int
    count: int | None


@dataclass(frozen=True)
class Branch:
    pick: Pick
    lead: Lead
    conv: Op
    tail: Tail

    @property
    def ops(self) -> list[Op]:
        return [self.pick.op, *self.lead.ops, self.conv, *self.tail.ops]


class Branches:
    """Finds them. A split is read once, however many outputs it has."""

    def __init__(self, can: Capabilities) -> None:
        self._can = can
        self._channels: dict[Op, dict[Tensor, int]] = {}

    def through(self, op: Op, multiplier: int) -> Branch | None:
        assert op.conv is not None
        lead = lead_of(op.conv, takes_pads=True)
        pick = self._pick(lead.source, _without_channels(lead.axes))
        if pick is None:
            return None
        axes = _without_channels(axes_of(op.conv)) if multiplier == 1 else axes_of(op.conv)
        return Branch(pick, lead, op, tail_of(op.outputs[0], axes, multiplier, self._can))

    def _pick(self, piece: Tensor, axes: Axes) -> Pick | None:
        op = piece.producer
        if op is None or not op.inputs:
            return None
        source = data_of(op)
        if op.operation in ("split", "split_v", "unpack"):
            if op not in self._channels:
                self._channels[op] = _channels_of(op)
            whole = with_channels(axes, axis_of(op), is_new=op.operation == "unpack")
            channel = self._channels[op].get(piece)
            if whole is None or channel is None:
                return None
            is_even = len(self._channels[op]) == len(op.outputs)
            count = (
                source.shape[whole.index("C")] if source.shape and len(source.shape) == len(whole) else None
            )
            if is_even and count not in (None, len(op.outputs)):
                return None
            return Pick(op, source, whole, channel, len(op.outputs) if is_even else count)
        for rank in RANKS:
            selection = selection_of(op, rank)
            if selection and len(selection.sources) == len(axes) and len(selection.picks) == 1:
                [(axis, channel)] = selection.picks.items()
                whole = with_channels(named_by(selection.sources, axes, rank), axis, is_new=False)
                count = source.shape[axis] if source.shape else None
                return Pick(op, source, whole, channel, count) if whole else None
        return None


def _channels_of(split: Op) -> dict[Tensor, int]:
    """Where each piece of one channel starts."""
    sizes = split.inputs[1].integers or [] if split.operation == "split_v" else [1] * len(split.outputs)
    starts, start = {}, 0
    for piece, size in zip(split.outputs, sizes, strict=False):
        if size < 0:
            break
        if size == 1:
            starts[piece] = start
        start += size
    return starts


def _without_channels(axes: Axes) -> Axes:
    return tuple(None if name == "C" else name for name in axes)


def with_channels(axes: Axes, axis: int | None, is_new: bool) -> Axes | None:
    """The axes of the whole that pieces make up along `axis`. None unless that is the channels."""
    rank = len(axes) + is_new
    if axis is None or not -rank <= axis < rank:
        return None
    axis %= rank
    if not is_new and axes[axis] == "C":
        return axes
    if "C" in axes or (not is_new and axes[axis] is not None):
        return None
    return (*axes[:axis], "C", *axes[axis + (not is_new) :])
