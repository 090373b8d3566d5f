"""The light ops that lead to a convolution, and those that follow it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from slowpath.graph.axes import Axes, axes_after, axes_before
from slowpath.graph.builder import Builder, Value
from slowpath.graph.moves import stored_integers, verb
from slowpath.graph.view import Convolution, Kind, Op, Pair, Tensor

LONGEST = 16
MOST_INPUTS = 5  # those of a batch normalization
UNARY = {
    "relu",
    "relu6",
    "relun1to1",
    "relu0to1",
    "leakyrelu",
    "elu",
    "selu",
    "gelu",
    "hardswish",
    "softplus",
    "sigmoid",
    "logistic",
    "tanh",
}
BINARY = {"add", "sub", "mul", "div", "realdiv", "maximum", "minimum", "prelu"}
BY_DATA_FORMAT = {"biasadd", "fusedbatchnorm", "fusedbatchnormv3"}
FUSABLE = {"ADD", "MUL", "RELU", "RELU6", "RELU_N1_TO_1"}  # into LiteRT's convolutions


@dataclass
class Lead:
    """`ops` take `source` to the convolution, first to last, and add `pads` zeros by axis name."""

    source: Tensor
    axes: Axes
    ops: list[Op] = field(default_factory=list)
    pads: dict[str, Pair] = field(default_factory=lambda: {"H": (0, 0), "W": (0, 0)})


@dataclass(frozen=True)
class Step:
    """An elementwise op. Its input at `position` is the data, and each other holds one value a channel."""

    op: Op
    position: int


@dataclass
class Tail:
    """`ops` take the convolution's output to `end`. Those that are not `steps` only move axes."""

    end: Tensor
    axes: Axes
    ops: list[Op] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


def axes_of(conv: Convolution) -> Axes:
    return tuple("NCHW" if conv.channels_first else "NHWC")


def filter_sizes(op: Op) -> dict[str, int] | None:
    """By the letters H, W, I and O. For a depthwise convolution too, O counts all output channels."""
    shape = op.conv.filter.fixed_shape if op.conv and op.kind in (Kind.CONV, Kind.DEPTHWISE_CONV) else None
    if op.conv is None or shape is None or len(shape) != 4:
        return None
    size = dict(zip(op.conv.filter_layout, shape, strict=True))
    return size | {"O": size["I"] * size["O"]} if op.kind is Kind.DEPTHWISE_CONV else size


def lead_of(conv: Convolution, takes_pads: bool) -> Lead:
    lead = Lead(conv.data, axes_of(conv))
    while len(lead.ops) < LONGEST and (op := lead.source.producer) and op.ref is not None:
        if axes := axes_before(op, lead.axes):
            lead.axes = axes
        elif not (takes_pads and add_pads(lead, op)):
            break
        lead.source, lead.ops = op.inputs[0], [op, *lead.ops]
    return lead


def add_pads(lead: Lead, op: Op) -> bool:
    """False, and nothing added, unless the op pads only the height and the width, with zeros."""
    amounts = stored_integers(op.inputs[1]) if verb(op) == "pad" else None
    if not amounts or len(amounts) != 2 * len(lead.axes):
        return False
    pairs = [each for each in zip(lead.axes, amounts[::2], amounts[1::2], strict=True) if any(each[1:])]
    if any(name not in lead.pads for name, _, _ in pairs):
        return False
    for name, front, back in pairs:
        lead.pads[str(name)] = (lead.pads[str(name)][0] + front, lead.pads[str(name)][1] + back)
    return True


def only_reader(tensor: Tensor, outputs: Collection[Tensor]) -> Op | None:
    """None if the value is also needed elsewhere, or leaves its function."""
    readers = tensor.consumers
    return readers[0] if len(readers) == 1 and readers[0].ref is not None and tensor not in outputs else None


def tail_of(start: Tensor, axes: Axes, channels: int, outputs: Collection[Tensor]) -> Tail:
    tail = Tail(start, axes)
    while len(tail.ops) < LONGEST and (op := only_reader(tail.end, outputs)):
        if step := _step(op, tail, channels):
            tail.steps.append(step)
        elif op.inputs[0] is tail.end and (moved := axes_after(op, tail.axes)):
            tail.axes = moved
        else:
            break
        tail.end = op.outputs[0]
        tail.ops.append(op)
    return tail


def fusable_tail(start: Tensor, axes: Axes, channels: int, outputs: Collection[Tensor]) -> Tail:
    """The biases and scales that come next, up to the first activation. TensorFlow fuses them by itself."""
    tail = Tail(start, axes)
    while len(tail.ops) < LONGEST and (op := only_reader(tail.end, outputs)):
        step = _step(op, tail, channels) if op.type in FUSABLE and op.dtype == "float32" else None
        if step is None:
            break
        tail.end = op.outputs[0]
        tail.ops.append(op)
        tail.steps.append(step)
        if len(op.inputs) == 1 or "activation" in op.options:
            break
    return tail


def _step(op: Op, tail: Tail, channels: int) -> Step | None:
    if len(op.inputs) > MOST_INPUTS:  # every branch of a wide concatenation asks
        return None
    name, position = verb(op), op.inputs.index(tail.end)
    operands = [tensor for tensor in op.inputs if tensor is not tail.end]
    if name in UNARY:
        fits = not operands
    elif name in BY_DATA_FORMAT:
        axis = tail.axes[1 if op.options.get("data_format") == "NCHW" else -1]
        is_inference = name == "biasadd" or (op.options.get("is_training") is False and op.dtype == "float32")
        fits = is_inference and position == 0 and (axis == "C" or (axis is None and channels == 1))
        fits = fits and all(each.fixed_shape == (channels,) for each in operands)
    else:
        fits = name in BINARY and len(operands) == 1 and _is_per_channel(operands[0], tail.axes, channels)
        fits = (
            fits and (name != "prelu" or position == 0) and (not op.type.isupper() or _is_stored(operands[0]))
        )
    return Step(op, position) if fits else None


def _is_per_channel(tensor: Tensor, axes: Axes, channels: int) -> bool:
    shape = tensor.fixed_shape
    if shape is None or len(shape) > len(axes):
        return False
    return all(
        size == 1 or (name, size) == ("C", channels)
        for name, size in zip(axes[::-1], shape[::-1], strict=False)
    )


def _is_stored(tensor: Tensor) -> bool:
    """As LiteRT's operands have to be, to be joined."""
    return tensor.is_constant and (
        not tensor.producer
        or bool(tensor.producer.inputs[0].read and tensor.producer.inputs[0].dtype == "float16")
    )


def apply_steps(build: Builder, x: Value, branches: Sequence[Sequence[Step]], channels: int) -> Value:
    """The steps that all branches share, on `x`, which has `channels` of each along its last axis."""
    for alike in zip(*branches, strict=True):
        op, position = alike[0].op, alike[0].position
        inputs = [
            x if at == position else build.per_channel([step.op.inputs[at] for step in alike], channels)
            for at in range(len(op.inputs))
        ]
        x = build.repeat(op, inputs, x.shape)
    return x
