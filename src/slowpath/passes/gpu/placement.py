"""Where each op runs, given those that a GPU delegate refuses. It takes only its largest partition."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from slowpath.graph.cost import cost_of
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Graph, Op, Tensor
from slowpath.passes.gpu.refusals import refusal
from slowpath.passes.gpu.whole_file import Rejection, rejection


@dataclass(frozen=True)
class Placement:
    graph: Graph
    refused: Mapping[Op, str]  # with the reasons
    rejection: Rejection | None = None

    @cached_property
    def ops(self) -> list[Op]:
        """Of the signature's own subgraph."""
        return [op for op in self.graph.ops if op.ref[0] == self.graph.ops[0].ref[0]]

    @cached_property
    def partitions(self) -> list[list[Op]]:
        """The runs of ops that the delegate could take, as the runtime groups them."""
        if self.rejection:
            return []
        if not self.refused:
            return [self.ops]
        outside = {*self.refused, *filter(unpacks_float16, self.ops)}
        return [run for run in _runs(self.ops, outside) if run[0] not in outside]

    @cached_property
    def on_gpu(self) -> list[Op]:
        return max(self.partitions, key=len, default=[])

    @cached_property
    def on_cpu(self) -> list[Op]:
        taken = set(self.on_gpu)
        return [op for op in self.ops if op not in taken]

    @property
    def is_whole(self) -> bool:
        return not (self.refused or self.rejection)

    @cached_property
    def cpu_share(self) -> float:
        """Of the work: a heavy op's FLOPs, and one for each value that another op writes."""
        shapes, taken = _stored_shapes(self.graph), set(self.on_gpu)
        work = {op: _work(op, shapes) for op in self.graph.ops}
        left = sum(amount for op, amount in work.items() if op not in taken)
        return left / (sum(work.values()) or 1) if taken else 1.0

    @cached_property
    def crossing(self) -> tuple[list[Tensor], list[Tensor]]:
        """What ops on the CPU hand to the GPU in each call, and what they get from it."""
        gpu, cpu = set(self.on_gpu), set(self.on_cpu)

        def handed(writers: set[Op], readers: Sequence[Op]) -> list[Tensor]:
            read = dict.fromkeys(each for op in readers for each in op.inputs)
            return [each for each in read if each.producer in writers and not unpacks_float16(each.producer)]

        return handed(cpu, self.on_gpu), handed(gpu, self.on_cpu)

    @property
    def crossing_bytes(self) -> int:
        return sum(_values(each) * _item_size(each) for side in self.crossing for each in side)


def predicted(graph: Graph) -> Placement:
    """By the table of the accelerator's checks."""
    reasons = {op: refusal(op) for op in graph.ops if not unpacks_float16(op)}
    return Placement(graph, {op: why for op, why in reasons.items() if why}, rejection(graph))


def unpacks_float16(op: Op | None) -> bool:
    """The delegate reads such weights itself."""
    is_dequantize = op is not None and op.operation == "dequantize"
    return bool(op and is_dequantize and op.inputs[0].dtype == "float16" and op.inputs[0].read)


def _runs(ops: Sequence[Op], outside: set[Op]) -> list[list[Op]]:
    """Each run takes all the ops of its side that are ready, and the sides take turns."""
    first = bool(ops) and ops[0] in outside
    turns: dict[Op, int] = {}
    for op in ops:
        ready = max((turns.get(each.producer, 0) for each in op.inputs if each.producer), default=0)
        turns[op] = ready + (ready % 2 != ((op in outside) != first))
    return [[op for op in ops if turns[op] == turn] for turn in sorted(set(turns.values()))]


def _stored_shapes(graph: Graph) -> Shapes:
    tensors = (each for op in graph.ops for each in (*op.inputs, *op.outputs))
    return Shapes({each: each.stored_shape for each in tensors if each.stored_shape is not None})


def _work(op: Op, shapes: Shapes) -> float:
    if cost := cost_of(op, shapes):
        return cost.flops
    return _most_values(op.outputs) if not unpacks_float16(op) else 0


def _most_values(tensors: Iterable[Tensor]) -> int:
    return sum(map(_values, tensors))


def _values(tensor: Tensor) -> int:
    return prod(tensor.stored_shape or ())


def _item_size(tensor: Tensor) -> int:
    return np.dtype(tensor.dtype).itemsize if tensor.dtype in np.sctypeDict else 4
