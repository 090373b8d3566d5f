"""The options and operands that XNNPACK refuses in ops that it has. Each check yields its reasons."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from slowpath.graph.view import Op, Tensor

HIGHEST_RANK, MOST_JOINED, MOST_SPLIT = 6, 5, 4
Limits = Callable[[Op], Iterator[str]]


def is_unpacked(tensor: Tensor) -> bool:
    """Weights that XNNPACK itself widens or densifies, once."""
    op = tensor.producer
    if not op or len(op.inputs) != 1 or not is_static(op.inputs[0]):
        return False
    return op.type == "DENSIFY" or (op.type == "DEQUANTIZE" and op.inputs[0].dtype in ("float16", "int8"))


def is_static(tensor: Tensor) -> bool:
    return tensor.is_constant and (tensor.read is not None or is_unpacked(tensor))


def _stored(what: str, *tensors: Tensor, types: tuple[str, ...] = ("int32",)) -> Iterator[str]:
    for tensor in tensors:
        if tensor.read is None:
            yield f"its {what} computed at run time"
        if tensor.dtype not in types:
            yield f"its {what} {tensor.dtype}, and XNNPACK takes int32"


def _scale(tensor: Tensor) -> float:
    return tensor.quantization.scale if tensor.quantization else 1.0


def _ratio(op: Op, scale: float, least: int, most: int, is_closed: bool = False) -> Iterator[str]:
    """The ratio of an input's scale to the output's may lie from 1 / `least` to `most`."""
    ratio = float(np.float32(scale / _scale(op.output))) if op.dtype in ("int8", "uint8") else 1
    if not 1 / least <= ratio <= most or (ratio == most and not is_closed):
        yield f"it rescales by {ratio:.3g}, and XNNPACK takes 1/{least} to {most}"


def _arithmetic(op: Op) -> Iterator[str]:
    first, second = op.inputs
    if len(types := sorted({first.dtype, second.dtype, op.output.dtype})) > 1:
        yield f"it mixes {' and '.join(types)}"
    if op.type == "MUL":
        yield from _ratio(op, _scale(first) * _scale(second), 65536, 256)
    else:
        yield from (reason for each in op.inputs for reason in _ratio(op, _scale(each), 1024, 256))


def _prelu(op: Op) -> Iterator[str]:
    if not is_static(op.inputs[1]):
        yield "its slope is computed at run time"


def _leaky_relu(op: Op) -> Iterator[str]:
    slope, scale = abs(op.options.get("alpha", 0)), _scale(op.inputs[0])
    if not np.finfo(np.float32).tiny <= slope < np.inf:
        yield f"its slope is {slope:g}"
    for each in (scale, slope * scale):
        yield from _ratio(op, each, 256, 128, is_closed=True)


def _quantize(op: Op) -> Iterator[str]:
    x = op.inputs[0]
    if "int" in x.dtype:
        if x.dtype != op.dtype:
            yield f"it converts {x.dtype} to {op.dtype}"
        yield from _ratio(op, _scale(x), 256, 128, is_closed=True)


def _softmax(op: Op) -> Iterator[str]:
    if (beta := op.options.get("beta", 0)) != 1:
        yield f"its beta is {beta:g}, and XNNPACK takes only 1"


def _pool(op: Op) -> Iterator[str]:
    if any(op.options[f"stride_{axis[0]}"] > op.options[f"filter_{axis}"] for axis in ("height", "width")):
        yield "its stride is larger than its window"


def _reduce(op: Op) -> Iterator[str]:
    yield from _stored("axes are", op.inputs[1])
    if op.inputs[1].integers == []:
        yield "it reduces no axis"


def _concatenation(op: Op) -> Iterator[str]:
    if not 2 <= len(op.inputs) <= MOST_JOINED:
        yield f"XNNPACK joins 2 to {MOST_JOINED} tensors, and it has {len(op.inputs)}"
    if op.dtype == "uint8":
        yield from _same_quantization(op, *op.inputs)


def _split(op: Op) -> Iterator[str]:
    if not 2 <= len(op.outputs) <= MOST_SPLIT:
        yield f"XNNPACK splits into 2 to {MOST_SPLIT} parts, and it has {len(op.outputs)}"
    yield from _stored("axis is", op.inputs[0])


def _same_quantization(op: Op, *inputs: Tensor) -> Iterator[str]:
    if "int" in op.output.dtype and any(each.quantization != op.output.quantization for each in inputs):
        yield "its output has another scale or zero point than its input"


def _reshape(op: Op) -> Iterator[str]:
    yield from _same_quantization(op, op.inputs[0])
    yield from _stored("sizes are", *op.inputs[1:])
    if (op.inputs[1].integers if op.inputs[1:] else list(op.options.get("new_shape", ()))) == [-1]:
        yield "its new shape is [-1]"


def _strided_slice(op: Op) -> Iterator[str]:
    for mask in ("shrink_axis_mask", "new_axis_mask", "ellipsis_mask"):
        if op.options.get(mask):
            yield f"it has {'an' if mask[0] == 'e' else 'a'} {mask}"
    yield from _stored("bounds are", *op.inputs[1:])
    strides = op.inputs[3].integers or []
    yield from (f"it has a stride of {each}, and XNNPACK takes only 1" for each in strides if each != 1)
    if op.inputs[0].shape and len(strides) != len(op.inputs[0].shape):
        yield "its bounds do not cover every axis"


def _read_variable(op: Op) -> Iterator[str]:
    if not op.output.shape:
        yield "the variable is a scalar, or has no known shape"


def _blocks(op: Op) -> Iterator[str]:
    if op.options.get("block_size", 0) < 2:
        yield "its block size is 1"


_LIMITS: dict[str, Limits] = {
    "ADD MUL SUB": _arithmetic,
    "AVERAGE_POOL_2D MAX_POOL_2D": _pool,
    "CONCATENATION": _concatenation,
    "DEPTH_TO_SPACE SPACE_TO_DEPTH": _blocks,
    "LEAKY_RELU": _leaky_relu,
    "MEAN REDUCE_MAX REDUCE_MIN SUM": _reduce,
    "PAD": lambda op: _stored("amounts are", op.inputs[1]),
    "PRELU": _prelu,
    "QUANTIZE": _quantize,
    "READ_VARIABLE": _read_variable,
    "RESHAPE": _reshape,
    "RESIZE_BILINEAR": lambda op: _stored("output size is", op.inputs[1]),
    "SLICE": lambda op: _stored("bounds are", *op.inputs[1:], types=("int32", "int64")),
    "SOFTMAX": _softmax,
    "SPLIT": _split,
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE": lambda op: _stored("permutation is", op.inputs[1]),
}
LIMITS = {name: limits for names, limits in _LIMITS.items() for name in names.split()}
