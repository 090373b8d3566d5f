"""What XNNPACK refuses in convolutions and matrix products. Each check yields its reasons."""

from __future__ import annotations

from collections.abc import Iterator

from slowpath.graph.resizing import upstream
from slowpath.graph.shapes import transposed_output_shape
from slowpath.graph.view import Convolution, Kind, Op, Tensor
from slowpath.passes.xnnpack.limits import Limits, is_static


def _zero_points(weights: Tensor) -> bool:
    return weights.dtype == "int8" and any(weights.quantization.zero_points if weights.quantization else ())


def _computes_its_size(op: Op) -> bool:
    """Older files leave out the shapes after such an op."""
    return op.type.startswith(("RESHAPE", "RESIZE")) and not op.inputs[-1].is_constant and not op.output.shape


def _bias(op: Op) -> Iterator[str]:
    if op.bias and op.bias.dtype == "int32" and not op.bias.quantization:
        yield "its int32 bias has no quantization scale"


def _batch_matmul(op: Op) -> Iterator[str]:
    data, weights = op.inputs
    if any(len(each.shape or ()) == 1 for each in op.inputs):
        yield "an operand has fewer than two dimensions"
    if data.dtype != weights.dtype and (data.dtype, weights.dtype) != ("float32", "int8"):
        yield f"it mixes {data.dtype} and {weights.dtype}"
    if data.dtype == "int8" and _zero_points(weights):
        yield "its int8 right-hand side has a zero point other than 0"


def _fully_connected(op: Op) -> Iterator[str]:
    data, weights, *bias = op.inputs
    if op.options.get("weights_format"):
        yield "its weights are stored shuffled"
    if weights.is_opaque and weights.read:
        yield "its weights are sparse"
    if weights.shape and len(weights.shape) != 2:
        yield "its weights are not a matrix"
    if not all(map(is_static, (weights, *bias))):
        yield "its filter or bias is computed at run time"
    yield from _bias(op)
    if data.dtype != op.dtype:
        yield f"it turns {data.dtype} into {op.dtype}"
    is_narrow = weights.dtype in ("int2", "int4", "int8") and data.dtype != "uint8"
    if data.dtype != weights.dtype and not is_narrow:
        yield f"it mixes {data.dtype} activations and {weights.dtype} weights"
    if data.dtype == "int8" and _zero_points(weights):
        yield "its int8 weights have a zero point other than 0"
    if ((weights.shape or (0,))[-1] or 0) % {"int4": 2, "int2": 4}.get(weights.dtype, 1):
        yield f"its rows of {weights.dtype} weights do not fill whole bytes"


def _convolution(op: Op) -> Iterator[str]:
    conv = op.conv
    assert conv is not None
    if conv.data.shape and len(conv.data.shape) != 4:
        yield "its input does not have four dimensions"
    if not conv.data.shape and any(map(_computes_its_size, upstream([op])[:-1])):
        yield "the shape of its input is known only at run time"
    if not is_static(conv.filter) or (conv.bias and not is_static(conv.bias)):
        yield "its filter or bias is computed at run time"
    yield from _bias(op)
    types = (conv.data.dtype, conv.filter.dtype)
    if types[0] != types[1] and op.kind is Kind.DEPTHWISE_CONV and types[0] == "float32":
        yield f"it has {types[1]} weights and {types[0]} activations, as dynamic-range quantization makes"
    if types[0] != types[1] and types != ("float32", "int8"):
        yield f"it mixes {types[0]} activations and {types[1]} weights"
    if op.kind is Kind.TRANSPOSED_CONV:
        yield from _transposed(op, conv)
    elif not conv.bias:
        yield "it has no bias tensor"
    if op.kind is Kind.DEPTHWISE_CONV and op.options.get("depth_multiplier", 1) < 1:
        yield "its depth multiplier is stored as 0"


def _transposed(op: Op, conv: Convolution) -> Iterator[str]:
    if conv.output_shape and conv.output_shape.read is None:
        yield "its output shape is computed at run time, as a dynamic batch size causes"
    sizes = (conv.data.stored_shape or conv.data.shape or ())[1:3], transposed_output_shape(op)[1:3]
    for inputs, outputs, kernel, stride in zip(
        *sizes, (conv.filter.fixed_shape or ())[1:3], conv.strides, strict=False
    ):
        if conv.padding == "SAME" and stride > kernel:
            yield "its stride is larger than its kernel, with SAME padding"
        if conv.padding == "SAME" and inputs and outputs and inputs != -(-outputs // stride):
            yield "its output size does not follow from its input size and stride"
        if conv.padding == "VALID" and (outputs or kernel) < kernel:
            yield "its output is smaller than its kernel"


WEIGHT_LIMITS: dict[str, Limits] = {
    "BATCH_MATMUL": _batch_matmul,
    "FULLY_CONNECTED": _fully_connected,
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"], _convolution),
}
