"""Weights and activations in int8, for the layers that are asked for. Inputs and outputs stay float32."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from slowpath.formats.model import Model, Ranges
from slowpath.formats.recognise import read_model
from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.view import Array, Graph, Op, Quantization, Tensor
from slowpath.measure.runner import Arrays
from slowpath.passes.base import Pass, PassContext, PassResult
from slowpath.passes.precision import int8_regions
from slowpath.passes.precision.equalize import channel_gains, with_gains
from slowpath.passes.precision.quantize import TOLERANCE, WEIGHTED, by_channel, real_weights
from slowpath.results.findings import Tradeoff

CLIPS = Tradeoff(
    "precision", "it computes in int8, which clips values outside the ranges that --inputs showed"
)
LARGEST_BIAS = 2**30  # in steps, which leaves room for the sum


def int8_quantization(graph: Graph, samples: Sequence[Arrays]) -> Pass:
    """The ranges are calibrated on `samples`, once for all the choices of layers."""
    ranges: Ranges = {}
    layers = [op for op in graph.ops if _is_layer(op) and op.ref[0] == graph.ops[0].ref[0]]

    def make(names: Collection[str], model: Model, context: PassContext) -> PassResult | None:
        heavy, path = [op for op in layers if op.name in names], context.path_for(model)
        if heavy and not ranges:
            ranges.update(
                model.calibrate(graph, samples, context.pool.spare_worker(), context.path_for(model))
            )
        if not (heavy := [op for op in heavy if int8_regions.is_calibrated(op, ranges)]):
            return None
        chosen = int8_regions.with_light_ops(graph, heavy, ranges)
        gains = channel_gains(chosen, ranges)
        scales = int8_regions.scales_for(
            chosen, ranges | {each: ranges[each] * gains[each] for each in gains}
        )
        model.edit(path, lambda edit: _Conversion(edit, scales, gains).run(chosen))
        return PassResult(read_model(path))

    def only(names: Collection[str]) -> Pass:
        no_match = "It has no float32 convolution or dense layer outside a loop."
        return Pass(
            "int8", TOLERANCE, partial(make, names), (*names,), (CLIPS,), no_match=no_match, only=only
        )

    return only([op.name for op in layers])


def _is_layer(op: Op) -> bool:
    if op.operation not in WEIGHTED or op.dtype != "float32" or real_weights(op.inputs[1]) is None:
        return False
    return op.bias is None or op.bias.values is not None


class _Conversion:
    """A float tensor gets a twin in int8. It stays for its other readers, and else the edit drops it."""

    def __init__(
        self, graph: MutableGraph, scales: dict[Tensor, Quantization], gains: dict[Tensor, Array]
    ) -> None:
        self._graph, self._scales, self._gains = graph, scales, gains
        self._twins: dict[Tensor, Value] = {}

    def run(self, chosen: Collection[Op]) -> None:
        graph, written = self._graph, {each for op in chosen for each in op.outputs}
        for op in graph.ops:
            if op in chosen:
                graph.retire(op)
                for tensor, twin in zip(op.outputs, self._converted(op), strict=True):
                    self._twins[tensor] = twin
                    graph.redirect(tensor, graph.emit("dequantize", [twin], like=Value.like(tensor)))
            elif op.operation == "shape" and op.inputs[0] in written:
                graph.retire(op)
                graph.redirect(op.output, graph.copy(op, [self._twins[op.inputs[0]]])[0])

    def _converted(self, op: Op) -> list[Value]:
        outputs = [self._like(each) for each in op.outputs]
        if op.operation in int8_regions.CLAMPS:
            x = self._twin(op.inputs[0])
            assert x.quantization is not None
            zero = self._graph.constant([x.quantization.zero_point], "int8", x.quantization)
            return [self._graph.emit("add", [x, zero], like=outputs[0], activation=op.operation.upper())]
        stored = self._weights(op) if op.is_heavy else {}
        return self._graph.copy(op, [stored.get(each) or self._twin(each) for each in op.inputs], outputs)

    def _like(self, tensor: Tensor) -> Value:
        return replace(Value.like(tensor), dtype="int8", quantization=self._scales[tensor])

    def _twin(self, tensor: Tensor) -> Value:
        graph = self._graph
        if tensor.dtype != "float32":
            return graph.read(tensor)
        if tensor not in self._twins and (values := tensor.values) is not None:
            scale = int8_regions.covering(values)
            levels = np.clip(np.round(values / scale.scale) + scale.zero_point, -128, 127)
            self._twins[tensor] = graph.constant(levels, "int8", scale)
        if tensor not in self._twins:
            self._twins[tensor] = graph.emit("quantize", [graph.read(tensor)], like=self._like(tensor))
        return self._twins[tensor]

    def _weights(self, op: Op) -> dict[Tensor, Value]:
        """The bias is counted in steps of the products, so a large one needs coarse enough weights."""
        [data], weights = int8_regions.activations(op), real_weights(op.inputs[1])
        step, bias = self._scales[data].scale, op.bias.values if op.bias else None
        assert weights is not None
        gain = self._gains.get(op.output)
        weights = with_gains(op, weights, self._gains.get(data), gain)
        bias = bias if bias is None or gain is None else bias.ravel() * gain
        finest = 0 if bias is None else np.abs(bias.ravel()) / (step * LARGEST_BIAS)
        levels, scales = by_channel(op, weights, finest)
        stored = {op.inputs[1]: self._graph.constant(levels, "int8", scales)}
        if op.bias and bias is not None:
            steps = np.float32(step) * np.array(scales.scales, np.float32)
            counted = Quantization(tuple(steps.tolist()), scales.zero_points)
            stored[op.bias] = self._graph.constant(np.round(bias.ravel() / steps), "int32", counted)
        return stored
