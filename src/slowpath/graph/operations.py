"""One name for an op that several formats have: STRIDED_SLICE and StridedSlice are 'strided_slice'."""

from __future__ import annotations

import re
from functools import cache

ALIASES = {
    **dict.fromkeys(["batch_mat_mul", "batch_mat_mul_v2", "batch_mat_mul_v3"], "batch_matmul"),
    **dict.fromkeys(["concatenation", "concat_v2"], "concat"),
    **{"add_v2": "add", "real_div": "div", "gather_v2": "gather", "mat_mul": "matmul", "prod": "reduce_prod"},
    **{"sigmoid": "logistic", "depthwise_conv2d_native": "depthwise_conv_2d"},
}
# These have no effect beyond their outputs, so an edit drops those that it leaves unread.
PURE = {
    *("const", "identity", "enter", "cast", "quantize", "dequantize", "shape", "pack", "concat", "gather"),
    *("reshape", "expand_dims", "transpose", "strided_slice", "pad", "mean", "reduce_prod", "abs", "neg"),
    *("add", "sub", "mul", "div", "maximum", "minimum", "square", "squared_difference", "relu"),
    *("conv_2d", "depthwise_conv_2d", "fully_connected", "matmul", "batch_matmul"),
}


@cache
def operation_of(op_type: str) -> str:
    name = re.sub(r"(?<=[a-z])(?=[A-Z]|\dD)|(?<=\dD)(?=[A-Z])", "_", op_type).lower()
    return ALIASES.get(name, name)
