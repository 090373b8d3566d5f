"""About how a .tflite's time divides among its ops, in XNNPACK and outside it, from the file alone."""

from __future__ import annotations

from math import prod

from slowpath.graph.cost import cost_of
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Graph, Kind, Op, Tensor
from slowpath.passes.xnnpack.refusals import certain_refusal

RECURRENT = ("LSTM", "RNN", "SVDF")
# Nanoseconds on one AVX-512 core, in round figures. Only their ratios matter.
FLOAT_FLOP, INTEGER_FLOP, BUILTIN_SLOWDOWN = 0.01, 0.003, 4
FLOAT_VALUE, INTEGER_VALUE = 0.15, 0.05  # for each value of a light op in XNNPACK
VIEW, COPY, LOOP, SLOW_LOOP = 0.05, 0.4, 1.0, 4.0  # and in a built-in kernel
_BUILTIN = {
    VIEW: "EXPAND_DIMS RESHAPE SQUEEZE FILL ZEROS_LIKE CAST",
    COPY: "AVERAGE_POOL_2D BATCH_TO_SPACE_ND CONCATENATION DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP GATHER "
    "MAX_POOL_2D PACK PAD PADV2 RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SLICE SPACE_TO_BATCH_ND SPLIT SPLIT_V "
    "STRIDED_SLICE UNPACK",
    SLOW_LOOP: "MIRROR_PAD POW LOG_SOFTMAX",
}
BUILTIN = {name: cost for cost, names in _BUILTIN.items() for name in names.split()}
# These rescale each value in fixed point. Other quantized functions are looked up in a table.
SLOW_IF_QUANTIZED = ("ADD", "DIV", "HARD_SWISH", "LEAKY_RELU", "MUL", "PRELU", "SQUARED_DIFFERENCE", "SUB")
READS_A_PART = ("EMBEDDING_LOOKUP", "GATHER", "GATHER_ND", "SLICE", "STRIDED_SLICE")


def estimated_shares(graph: Graph, shapes: Shapes) -> dict[Op, float] | None:
    """None if the sizes of a heavy op are unknown, as it may outweigh all the others."""
    if any(cost_of(op, shapes) is None for op in graph.heavy_ops):
        return None
    times = {op: _nanoseconds(op, shapes) for op in graph.ops}
    total = sum(times.values())
    return {op: time / total for op, time in times.items()} if total else None


def _nanoseconds(op: Op, shapes: Shapes) -> float:
    def size(tensor: Tensor) -> int:
        return prod(shapes.of(tensor) or (0,))

    data = [each for each in op.inputs if not each.is_constant]
    if op.kind in (Kind.SHAPE, Kind.CONTROL) or not data or not op.outputs:
        return 0
    is_refused, is_quantized = bool(certain_refusal(op)), bool(op.output.quantization)
    flop = (INTEGER_FLOP if is_quantized else FLOAT_FLOP) * (BUILTIN_SLOWDOWN if is_refused else 1)
    if cost := cost_of(op, shapes):
        return cost.flops * flop
    if op.type.endswith(RECURRENT):  # every weight is used at each step
        steps = prod((shapes.of(op.inputs[0]) or ())[:-1])
        return 2 * steps * sum(size(each) for each in op.inputs if each.is_constant) * flop
    values = max(sum(map(size, op.outputs)), 0 if op.type in READS_A_PART else size(data[0]))
    if not is_refused:
        return values * (INTEGER_VALUE if is_quantized else FLOAT_VALUE)
    return values * (
        SLOW_LOOP if is_quantized and op.type in SLOW_IF_QUANTIZED else BUILTIN.get(op.type, LOOP)
    )
