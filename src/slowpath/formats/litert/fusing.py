"""Folds a bias, a scale or an activation into a float convolution that was just built."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from slowpath.graph.view import Array, Op

FUSED_ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1")


def fuse(
    conv: Any,
    last: Any,
    op: Op,
    operands: list[int],
    read: Callable[[int], Array | None],
    store: Callable[[Array], int],
) -> bool:
    """Make `last` do what `op` does to its output with `operands`, which hold one value a channel.

    `last` is `conv`, or an ADD of which `conv` is a term. `read` gives the values of a stored float tensor,
    and `store` adds one. False if nothing changed.
    """
    options, activation = last.builtinOptions, op.options.get("activation", "NONE")
    if (
        options.fusedActivationFunction
        or op.dtype != "float32"
        or activation not in ("NONE", *FUSED_ACTIVATIONS)
    ):
        return False
    if op.type in FUSED_ACTIVATIONS:
        activation = op.type
    elif op.type == "ADD" or (op.type == "MUL" and last is conv):
        values, kernel, bias = read(operands[0]), read(conv.inputs[1]), read(conv.inputs[2])
        if values is None or bias is None:
            return False
        if op.type == "MUL":
            # Scaled, 16-bit weights would have to be rounded again or stored at twice the size.
            if kernel is None or kernel.dtype != np.float32:
                return False
            is_depthwise = isinstance(options, schema.DepthwiseConv2DOptionsT)
            conv.inputs[1] = store(kernel * (values if is_depthwise else values.reshape(-1, 1, 1, 1)))
        conv.inputs[2] = store((np.add if op.type == "ADD" else np.multiply)(bias, values, dtype=np.float32))
    else:
        return False
    options.fusedActivationFunction = getattr(schema.ActivationFunctionType, activation)
    return True
