"""One int8 scale serves all of a tensor's channels, so a faint one gets few levels.

Between two layers a channel can be amplified for free, by the first one's weights. The second's undo it.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from slowpath.formats.model import Ranges
from slowpath.graph.view import Array, Kind, Op, Tensor
from slowpath.passes.precision.quantize import output_axis

# Half the way, on a log scale. The rest is room for data that the calibration did not see, and it spares
# the weights of the second layer.
STRENGTH, MOST = 0.5, 16


def channel_gains(ops: Collection[Op], ranges: Ranges) -> dict[Tensor, Array]:
    """For the tensors that only `ops` write and read."""
    gains: dict[Tensor, Array] = {}
    for op in (op for op in ops if op.is_heavy and op.activation in (None, "RELU")):
        channels = op.inputs[1].shape and op.inputs[1].shape[output_axis(op)]
        tensors = _up_to_the_next_layers(op.output, ops)
        if tensors and all(ranges[each].shape[1] == channels for each in tensors):
            widths = np.abs(ranges[op.output]).max(0)
            gain = np.minimum((widths.max() / np.maximum(widths, 1e-20)) ** STRENGTH, MOST)
            gains |= dict.fromkeys(tensors, np.where(widths > 0, gain, 1).astype(np.float32))
    return gains


def with_gains(op: Op, weights: Array, before: Array | None, after: Array | None) -> Array:
    """The weights of a layer whose input and output channels are amplified so."""
    layout = op.conv.filter_layout if op.conv else "OI"
    reads = layout.index("O" if op.kind is Kind.DEPTHWISE_CONV else "I")
    for axis, factors in ((reads, None if before is None else 1 / before), (layout.index("O"), after)):
        if factors is not None:  # with a depth multiplier, several filters read one channel
            factors = np.repeat(factors, weights.shape[axis] // len(factors))
            weights = weights * factors.reshape([-1 if at == axis else 1 for at in range(weights.ndim)])
    return weights


def _up_to_the_next_layers(tensor: Tensor, ops: Collection[Op]) -> list[Tensor] | None:
    """None if something on the way would notice."""
    found = [tensor]
    for reader in (each for each in tensor.consumers if each.operation != "shape"):
        if reader not in ops:
            return None
        if reader.is_heavy and _reads_whole_channels(reader, tensor):
            continue
        if not _keeps_channels(reader) or not (further := _up_to_the_next_layers(reader.output, ops)):
            return None
        found += further
    return None if tensor.is_output else found


def _reads_whole_channels(op: Op, data: Tensor) -> bool:
    """A grouped convolution does not, nor a dense layer that flattens its input."""
    if not (data.shape and data.shape[-1] and (weights := op.inputs[1].shape)):
        return False
    return op.kind is Kind.DEPTHWISE_CONV or weights[-1] == data.shape[-1]


def _keeps_channels(op: Op) -> bool:
    if op.operation == "pad":
        return (op.inputs[1].integers or [1])[-2:] == [0, 0]
    return op.operation in ("relu", "leaky_relu", "max_pool_2d", "resize_bilinear") and op.activation in (
        None,
        "RELU",
    )
