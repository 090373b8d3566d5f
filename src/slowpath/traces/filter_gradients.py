"""XLA rewrites the gradient for a convolution's filter and drops its name, so it is found by its sizes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from math import prod
from typing import Any

from slowpath.graph.view import Graph, Kind, Op

MARK = " of sizes "


def nameless_convolution(
    instruction: Any, siblings: Iterable[Any], computations: dict[int, Any]
) -> str | None:
    """A name that holds its sizes, and whether a mask then picks a depthwise filter out of a full one."""

    def parts(outer: Any) -> list[Any]:
        called = [computations[at] for at in outer.called_computation_ids if at in computations]
        return [outer, *(inner for each in called for inner in each.instructions)]

    found = [each for each in parts(instruction) if each.opcode == "convolution"]
    if instruction.opcode not in ("fusion", "convolution") or not found or found[0].metadata.op_type:
        return None
    users = (each for each in siblings if instruction.id in each.operand_ids)
    is_masked = any(part.opcode == "iota" for user in users for part in parts(user))
    window = prod(each.size for each in found[0].window.dimensions)
    return f"{instruction.name}{MARK}{window} {prod(found[0].shape.dimensions)} {is_masked}"


class FilterGradients:
    """Ops of equal sizes cost the same, and are handed out in turn."""

    def __init__(self, graph: Graph) -> None:
        self._ops: dict[str, list[Op]] = defaultdict(list)
        for op in graph.of_kind(Kind.CONV_GRADIENT):
            weights, upstream = op.outputs[0].fixed_shape, op.inputs[2].fixed_shape
            if "Filter" in op.type and weights and upstream:
                is_depthwise = "Depthwise" in op.type
                size = prod(weights) * (weights[2] if is_depthwise else 1)
                self._ops[f"{prod(upstream[1:3])} {size} {is_depthwise}"].append(op)

    def find(self, name: str) -> Op | None:
        alike = self._ops.get(name.partition(MARK)[2])
        if not alike:
            return None
        alike.append(alike.pop(0))
        return alike[-1]
