"""Why XNNPACK refuses an op, after the checks in tflite/delegates/xnnpack/xnnpack_delegate.cc."""

from __future__ import annotations

from slowpath.graph.shapes import transposed_output_shape
from slowpath.graph.view import Convolution, Kind, Op

ACCEPTED_TYPES = ("float32", "int8", "uint8")
ACCEPTED_ACTIVATIONS = (None, "RELU", "RELU6", "RELU_N1_TO_1")
NO_KERNEL = {
    *("CONV_3D", "CONV_3D_TRANSPOSE", "LSTM", "RNN", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
    *("UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN"),
}


def certain_refusal(op: Op) -> str | None:
    """A reason that follows from the file alone. Only the ops that can cost much are covered."""
    if op.type in NO_KERNEL:
        return "XNNPACK has no kernel for this op"
    if not op.is_heavy or len(op.inputs) < 2:
        return None
    data = op.conv.data if op.conv else op.inputs[0]
    if data.dtype not in (*ACCEPTED_TYPES, "float16"):
        return f"its activations are {data.dtype}, and XNNPACK takes float32, int8 and uint8"
    if op.conv:
        return _convolution_refusal(op, op.conv)
    weights = op.inputs[1]
    if op.type == "BATCH_MATMUL":
        if any(len(each.shape or ()) < 2 for each in (data, weights)):
            return "an operand has fewer than two dimensions"
        if data.dtype != weights.dtype and (data.dtype, weights.dtype) != ("float32", "int8"):
            return f"it mixes {data.dtype} and {weights.dtype}"
        if data.dtype == "int8" and weights.quantization and weights.quantization.zero_point:
            return "its int8 right-hand side has a zero point other than 0"
    return None


def explain_refusal(op: Op) -> str:
    """For an op that was seen to run outside XNNPACK."""
    if reason := certain_refusal(op):
        return reason
    if op.custom:
        return "it is a custom op"
    if op.kind is Kind.SHAPE or op.dtype in ("int32", "int64", "bool", "string"):
        return "it works on sizes, indices or flags, not on activations"
    for dtype in (op.dtype, *(each.dtype for each in op.inputs[:1])):
        if dtype in ("int16", "float16", "float64", "complex64"):
            return f"its activations are {dtype}"
    if op.kind is Kind.MOVE and any(each.dtype == "int32" and not each.is_constant for each in op.inputs[1:]):
        return "its sizes are computed at run time"
    return f"this XNNPACK does not take it in {op.dtype} with these options"


def _convolution_refusal(op: Op, conv: Convolution) -> str | None:
    if len(conv.data.shape or ()) != 4:
        return "its input does not have four dimensions"
    if not conv.filter.is_constant or (conv.bias and not conv.bias.is_constant):
        return "its filter or bias is computed at run time"
    if conv.activation not in ACCEPTED_ACTIVATIONS:
        return f"its fused activation is {conv.activation}"
    types = (conv.data.dtype, conv.filter.dtype)
    if types[0] != types[1] and op.kind is Kind.DEPTHWISE_CONV:
        return f"it has {types[1]} weights and {types[0]} activations, as dynamic-range quantization makes"
    if types[0] != types[1] and types != ("float32", "int8"):
        return f"it mixes {types[0]} activations and {types[1]} weights"
    if op.kind is not Kind.TRANSPOSED_CONV:
        return None if conv.bias else "it has no bias tensor"
    if conv.output_shape and not conv.output_shape.is_constant:
        return "its output shape is computed at run time, as a dynamic batch size causes"
    kernel = (conv.filter.fixed_shape or ())[1:3]
    if any(stride > size for stride, size in zip(conv.strides, kernel, strict=False)):
        return "its stride is larger than its kernel"
    output = transposed_output_shape(op)[1:3]
    if conv.padding == "VALID" and any(
        (have or size) < size for have, size in zip(output, kernel, strict=False)
    ):
        return "its output is smaller than its kernel"
    return None
