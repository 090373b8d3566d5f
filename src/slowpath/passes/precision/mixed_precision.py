"""Which ops of a float32 model go into 16 bits.

Matrix products and convolutions do, and so do the safe light ops on a path from one of them to another, which
saves two casts each. All else stays: sums, means, exponentials, logarithms, roots, divisions and softmax,
and the products that work out angles or positions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slowpath.graph.view import Graph, Kind, Op, Tensor, downstream
from slowpath.passes.precision.narrow import narrowable

FLOAT16 = np.finfo(np.float16)
PERIODIC = ("Sin", "Cos", "Tan")


def ops_to_narrow(graphs: Sequence[Graph], dtype: str, has_kernel: Callable[[Op], bool]) -> list[Op]:
    """Each node once, however many signatures and calls reach it."""
    chosen: dict[Any, Op] = {}
    sensitive = {op.ref for graph in graphs for op in sensitive_products(graph)}
    for graph in graphs:
        candidates = [op for op in graph.ops if can_narrow(op) and has_kernel(op) and op.ref not in sensitive]
        for op in _between_heavy_ops(graph, candidates, dtype):
            chosen.setdefault(op.ref, op)
    return list(chosen.values())


def sensitive_products(graph: Graph) -> list[Op]:
    """An angle's error grows with its size, so a short sequence verifies and a long one is wrong.

    An outer product is how positions get scaled, and it has no sum for 16 bits to speed up.
    """
    to_angle: set[Op] = set()
    for op in reversed(graph.ops):
        readers = [reader for tensor in op.outputs for reader in tensor.consumers]
        if any(each.type in PERIODIC or (each in to_angle and _passes_errors_on(each)) for each in readers):
            to_angle.add(op)
    return [op for op in graph.heavy_ops if op in to_angle or _is_outer_product(op)]


def _passes_errors_on(op: Op) -> bool:
    return not op.is_heavy and (
        op.type in narrowable() or op.kind in (Kind.MOVE, Kind.CAST, Kind.GATHER) or op.type == "RealDiv"
    )


def _is_outer_product(op: Op) -> bool:
    if op.kind is not Kind.MATMUL or len(op.inputs) != 2:
        return False
    if "terms" in op.attributes:
        (left, right), result = op.attributes["terms"]
        return not set(left) & set(right) - {*result, "."}
    shape = op.inputs[1].shape
    return bool(shape and len(shape) > 1 and shape[op.attributes["contracted_axis"]] == 1)


def can_narrow(op: Op) -> bool:
    if op.type not in narrowable() or (op.dtype or op.outputs[0].dtype) != "float32":
        return False
    return op.type != "BatchMatMulV3" or all(each.dtype == "float32" for each in (*op.inputs, *op.outputs))


def _operands(op: Op) -> list[Tensor]:
    return op.inputs[narrowable()[op.type]]


def _between_heavy_ops(graph: Graph, candidates: list[Op], dtype: str) -> list[Op]:
    """`candidates` are in the graph's order, which has each op after its inputs."""
    varying = set(downstream(graph.inputs.values(), lambda op, tensor: True))
    fed: set[Op] = set()
    for op in candidates:
        others = [each for each in _operands(op) if each.producer not in fed]
        takes_only_weights = all(each not in varying and _fits(each, dtype) for each in others)
        if op.is_heavy or (takes_only_weights and len(others) < len(_operands(op))):
            fed.add(op)
    feeding: set[Op] = set()
    for op in reversed(candidates):
        if op in fed and (op.is_heavy or _feeds(op, feeding)):
            feeding.add(op)
    return [op for op in candidates if op in feeding]


def _feeds(op: Op, readers: set[Op]) -> bool:
    return any(reader in readers for tensor in op.outputs for reader in tensor.consumers)


def _fits(tensor: Tensor, dtype: str) -> bool:
    """A constant such as a mask's -1e9 or an epsilon of 1e-12 would become infinite or zero in float16."""
    while (op := tensor.producer) and op.kind is Kind.MOVE and op.inputs and op.type != "Merge":
        tensor = op.inputs[0]
    if dtype != "float16" or not tensor.read:
        return True
    largest = float(np.abs(tensor.read()).max(initial=0))
    return largest == 0 or float(FLOAT16.tiny) <= largest <= float(FLOAT16.max)
