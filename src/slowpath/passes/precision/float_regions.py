"""Which light ops of a quantized model go back to float with the heavy ops beside them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from slowpath.graph.view import Op, Tensor

# Ops whose results never leave the range of their inputs.
KEEP_RANGE = {
    *("reshape", "squeeze", "expand_dims", "transpose", "concat", "pad", "padv2", "mirror_pad", "tile"),
    *("slice", "strided_slice", "split", "split_v", "pack", "unpack", "maximum", "minimum", "reduce_max"),
    *("space_to_batch_nd", "batch_to_space_nd", "depth_to_space", "space_to_depth", "mean"),
    *("average_pool_2d", "max_pool_2d", "resize_bilinear", "resize_nearest_neighbor"),
}
# Ops that mean the same in float32, with the same options.
LIGHT = KEEP_RANGE | {
    *("add", "sub", "mul", "sum", "squared_difference", "abs", "rsqrt", "exp", "softmax", "log_softmax"),
    *("relu", "relu6", "relu_n1_to_1", "leaky_relu", "prelu", "hard_swish", "logistic", "tanh", "gelu"),
}
IN_INTEGERS, AT_FLOAT_EDGE, AT_CHOSEN_OP = range(3)


def is_quantized(tensor: Tensor) -> bool:
    return tensor.quantization is not None and tensor.dtype in ("int8", "uint8", "int16")


def with_light_ops(ops: Sequence[Op], heavy: set[Op]) -> set[Op]:
    """`heavy`, and those of `ops` on a way from one of them to another or to float."""
    reads = {op: [each for each in op.inputs if is_quantized(each) and not each.read] for op in ops}
    light = {op for op in ops if op.operation in LIGHT and reads[op] and all(map(is_quantized, op.outputs))}

    def mark(op: Op, edge: str, neighbours: list[int]) -> int:
        if op in heavy:
            return AT_CHOSEN_OP
        if op.operation == edge and not neighbours:
            return AT_FLOAT_EDGE
        return (
            max(neighbours, default=IN_INTEGERS) if op in light or op.operation == "quantize" else IN_INTEGERS
        )

    starts: dict[Tensor, int] = defaultdict(int)  # where the light ops before each tensor lead
    for op in ops:
        before = [starts[each] for each in reads[op]]
        starts.update(
            dict.fromkeys(op.outputs, mark(op, "quantize", before if all(before) else [IN_INTEGERS]))
        )

    chosen = set(heavy)
    ends: dict[Tensor, int] = defaultdict(int)  # the same for the ops after it
    for op in reversed(ops):
        found = mark(op, "dequantize", [ends[each] for each in op.outputs if is_quantized(each)])
        if op in light:
            sides = (starts[op.output], found)
            # XNNPACK takes no op in int16, so there float gains even with integers on one side.
            if AT_CHOSEN_OP in sides and (all(sides) or op.dtype == "int16"):
                chosen.add(op)
            elif not all(sides):
                continue
        for each in reads[op]:
            ends[each] = max(ends[each], found)
    return chosen
