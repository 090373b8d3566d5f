"""The accelerator compiles for the sizes that a file stores, which are 1 for dynamic dimensions as a rule."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from slowpath.graph.operations import BROADCASTING, POOLS, REDUCTIONS, UNARY
from slowpath.graph.view import Op, Tensor
from slowpath.passes.gpu.operands import MISFITS, sizes

# After any other op, such as a PAD, a dynamic dimension may be larger than the file stores it.
NEVER_GROW = {*UNARY, *BROADCASTING, *POOLS, *REDUCTIONS, "conv_2d", "depthwise_conv_2d", "prelu", "softmax"}
NEVER_GROW |= {"transpose", "expand_dims", "squeeze", "fully_connected"}


def outgrowing_ops(ops: Iterable[Op]) -> list[Op]:
    """Those whose window or padding does not fit into such a size."""
    grown: set[Tensor] = set()
    found = []
    for op in ops:
        if op.operation not in NEVER_GROW or not grown.isdisjoint(op.inputs):
            grown.update(each for each in op.outputs if each.fixed_shape is None)
        with suppress(*MISFITS):
            x = op.inputs[0]
            if x.shape and None in x.shape and x not in grown:
                axes = zip(x.shape, sizes(x), _least_sizes(op), strict=False)
                found += [op] * any(size is None and stored < least for size, stored, least in axes)
    return found


def _least_sizes(op: Op) -> list[int]:
    if op.operation == "mirror_pad":
        amounts, edge = op.inputs[1].integers or [], not op.options.get("mode")
        return [max(amounts[at : at + 2]) + edge for at in range(0, len(amounts), 2)]
    if op.options.get("padding") != "VALID":
        return []
    if op.operation in POOLS:
        return [1, op.options["filter_height"], op.options["filter_width"]]
    if op.conv and not op.conv.output_shape:
        taps = zip(sizes(op.conv.filter)[1:3], op.conv.dilations, strict=True)
        return [1, *((size - 1) * dilation + 1 for size, dilation in taps)]
    return []
