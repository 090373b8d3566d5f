"""The recurrent layers of a .tflite that are not one fused op: WHILE loops, and steps written out."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import islice

from slowpath.graph.view import Graph, Kind, Op, Tensor, downstream

FEWEST_UNROLLED = 8
STEP_TENSORS = 200  # more than any one step has; it bounds the search for the next step
CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")


@dataclass(frozen=True, repr=False)
class Subgraph:
    """What an op calls. A WHILE has its `cond` and its `body` among its attributes."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    ops: list[Op]


@dataclass(frozen=True)
class Loop:
    """`copies` are the ops that write the whole of `buffer`, the output so far, to add one step to it."""

    op: Op
    body: list[Op]
    steps: int | None
    buffer: Tensor | None
    copies: list[Op]
    is_nested: bool = False

    @property
    def cell(self) -> str:
        types = Counter(op.type for op in self.body)
        return "LSTM" if types["TANH"] >= 2 else "GRU" if types["SUB"] and types["MUL"] >= 2 else "RNN"


def recurrent_loops(graph: Graph) -> list[Loop]:
    bodies = _bodies(graph)
    nested = {op for body in bodies.values() for op in body}
    return [
        Loop(loop, body, _steps(body), *_copying(body), is_nested=loop in nested)
        for loop, body in bodies.items()
        if any(op.is_heavy for op in body) and any(map(_is_recurrent, body))
    ]


def _bodies(graph: Graph) -> dict[Op, list[Op]]:
    """The view lists the ops of the subgraphs that an op calls right after it."""
    bodies: dict[Op, list[Op]] = defaultdict(list)
    callers: list[Op] = []
    for op in graph.ops:
        depth = next((at for at, caller in enumerate(callers) if caller.ref[0] == op.ref[0]), len(callers))
        del callers[depth:]
        if loops := [caller for caller in callers if caller.type == "WHILE"]:
            bodies[loops[-1]].append(op)
        if op.kind is Kind.CONTROL:
            callers.append(op)
    return bodies


def _is_recurrent(op: Op) -> bool:
    return op.type in ("TANH", "LOGISTIC") or (op.is_heavy and _is_carried(_source(op.inputs[0])))


def _is_carried(tensor: Tensor) -> bool:
    return tensor.producer is not None and tensor.producer.ref is None


def _source(tensor: Tensor) -> Tensor:
    while tensor.producer and tensor.producer.type in CONVERSIONS:
        tensor = tensor.producer.inputs[0]
    return tensor


def _steps(body: list[Op]) -> int | None:
    limits = [op.inputs[1] for op in body if op.type == "LESS" and _is_carried(op.inputs[0])]
    return min(
        (int(each.read().flat[0]) for each in limits if each.read and each.dtype == "int32"), default=None
    )


def _copying(body: list[Op]) -> tuple[Tensor | None, list[Op]]:
    """The converter writes a step as the rows before it, the new row and the rows after it, joined."""
    buffers, copies = [], []
    for op in body:
        parts = [_source(each).producer for each in op.inputs] if op.type == "CONCATENATION" else []
        slices = [part for part in parts if part and part.type == "SLICE"]
        read = {_source(each.inputs[0]) for each in ([op] if op.type == "DYNAMIC_UPDATE_SLICE" else slices)}
        if (
            len(read) == 1
            and len(slices) != 1
            and _is_carried(buffer := read.pop())
            and (buffer.shape or (1,))[0] != 1
        ):
            buffers.append(buffer)
            copies += [op, *slices]
    return next(iter(buffers), None), copies


def unrolled_steps(graph: Graph) -> list[list[Op]]:
    """For each set of weights that is applied again and again to its own results, the ops that apply it."""
    by_weights: dict[Tensor, list[Op]] = defaultdict(list)
    for op in graph.of_kind(Kind.MATMUL):
        if len(op.inputs) > 1 and op.inputs[1].is_constant:
            by_weights[op.inputs[1]].append(op)

    def feeds_itself(ops: list[Op]) -> bool:
        # Past other products lie other layers, and the search would lose itself in them.
        after = downstream(ops[0].outputs, lambda op, _: not op.is_heavy)
        return not {op.inputs[0] for op in ops}.isdisjoint(islice(after, STEP_TENSORS))

    return [ops for ops in by_weights.values() if len(ops) >= FEWEST_UNROLLED and feeds_itself(ops)]
