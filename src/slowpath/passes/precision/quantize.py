"""Quantization, and its reverse."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from slowpath.formats.model import Model
from slowpath.formats.recognise import read_model
from slowpath.graph.mutable import Lowering, MutableGraph, Value
from slowpath.graph.view import Array, Graph, Op, Quantization
from slowpath.measure.verify.outputs import EXACT
from slowpath.passes.base import Pass, PassContext, PassResult
from slowpath.passes.pattern import pattern, pattern_pass
from slowpath.results.findings import Tradeoff
from slowpath.worker.protocol import save_arrays

# Quantization claims no tolerance of its own. Only one that the user gives can admit its error.
TOLERANCE = EXACT
SMALLEST_QUANTIZED = 1024  # weights; the converter's own threshold


@pattern("conv_2d", "depthwise_conv_2d", "fully_connected", "transpose_conv")
def with_int8_weights(view: Graph, op: Op) -> Lowering | None:
    """As Optimize.DEFAULT does it, with a scale for each output channel."""
    weights = op.inputs[1]
    values = weights.values if weights.read and weights.dtype == "float32" and weights.only_reader else None
    if values is None or values.size < SMALLEST_QUANTIZED or "quantize" not in view.capabilities.operations:
        return None

    def lower(graph: MutableGraph) -> Value:
        axis = op.conv.filter_layout.index("O") if op.conv else 0
        others = tuple(each for each in range(values.ndim) if each != axis)
        scales = np.maximum(np.abs(values).max(others, keepdims=True), 1e-20) / 127
        quantization = Quantization(tuple(scales.ravel().tolist()), (0,) * scales.size, axis)
        stored = graph.constant(np.round(values / scales), "int8", quantization)
        inputs = [stored if each is weights else graph.read(each) for each in op.inputs]
        return graph.copy(op, inputs, (), **({} if op.conv else {"asymmetric_quantize_inputs": True}))[0]

    return lower


def dynamic_range_quantization() -> Pass:
    step = pattern_pass(
        "int8-weights", Graph.empty(), with_int8_weights, tolerance=TOLERANCE, everywhere=True
    )
    tradeoffs = (Tradeoff("precision", "its weights are rounded to int8"),)
    return replace(step, tradeoffs=tradeoffs, no_match="It has no large float32 weights to quantize.")


def dequantized_weights() -> Pass:
    """Inputs and outputs become float32 too, so the result is for timing and not for shipping."""

    def make(model: Model, context: PassContext) -> PassResult:
        return PassResult(model.in_float(context.path_for(model)))

    return Pass("dequantized-weights", TOLERANCE, make)


def int8_quantization(signature: str, samples: Sequence[Mapping[str, Array]]) -> Pass:
    """Weights and activations, with ranges calibrated on `samples`."""

    def make(model: Model, context: PassContext) -> PassResult:
        path = context.path_for(model)
        inputs = [str(context.pool.new_path("calibration.npz")) for _ in samples]
        for each, feeds in zip(inputs, samples, strict=True):
            save_arrays(each, dict(feeds))
        model.write_calibrated(signature, inputs, context.pool.spare_worker(), path)
        return PassResult(read_model(path))

    given_up = "it computes in int8, which clips values outside the ranges that --inputs showed"
    return Pass("int8", TOLERANCE, make, tradeoffs=(Tradeoff("precision", given_up),))
