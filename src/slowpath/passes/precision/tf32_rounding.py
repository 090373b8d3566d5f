"""TF32's arithmetic on a CPU: operands rounded to 10 mantissa bits, and sums in float32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.formats.tensorflow.nodes import FLOAT, INT32, set_constant
from slowpath.formats.tensorflow.scope import Scope, scopes_of
from slowpath.graph.view import Op
from slowpath.measure.verify.outputs import PRECISION_CHANGE
from slowpath.passes.base import Pass, computes_in, graph_edit
from slowpath.passes.precision.narrow import operand_indices

DROPPED_BITS = 23 - 10


def with_tf32_rounding(ops: Sequence[Op]) -> Pass:
    def edit(model: TensorFlowModel, graph_def: Any, objects: Any) -> None:
        scopes = scopes_of(graph_def)
        for function, name in dict.fromkeys(op.ref for op in ops):
            node = scopes[function].by_name[name]
            for index in operand_indices(node):
                node.input[index] = _rounded(scopes[function], f"{name}/tf32", node.input[index])

    return Pass("tf32-rounding", PRECISION_CHANGE, graph_edit(edit), tradeoffs=computes_in("TF32"))


def _rounded(scope: Scope, name: str, edge: str) -> str:
    """To the nearest: add half of the last bit that stays, and clear the bits below it."""
    bits = scope.add(name, "Bitcast", [edge], T=FLOAT, type=INT32)

    def constant(value: int) -> str:
        node = scope.add(name, "Const", [f"^{bits.name}"])  # in a TF1 loop it has to be in the same frame
        set_constant(node, np.array(value, np.int32))
        return scope.edge(node.name)

    raised = scope.add(name, "Add", [scope.edge(bits.name), constant(1 << DROPPED_BITS - 1)], T=INT32)
    cut = scope.add(name, "BitwiseAnd", [scope.edge(raised.name, "z"), constant(-1 << DROPPED_BITS)], T=INT32)
    return scope.edge(scope.add(name, "Bitcast", [scope.edge(cut.name, "z")], T=INT32, type=FLOAT).name)
