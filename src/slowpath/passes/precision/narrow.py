"""Some float32 nodes into 16 bits, with a cast on each edge that enters or leaves them.

Function signatures, variables and constants keep their types, so any choice of nodes gives a valid graph.
"""

from __future__ import annotations

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.formats.tensorflow.nodes import FLOAT, HALF, TYPE_CODES, data_type_attributes
from slowpath.formats.tensorflow.scope import Scope, is_control, node_name, scopes_of
from slowpath.graph.view import Op
from slowpath.measure.verify.outputs import PRECISION_CHANGE
from slowpath.passes.base import Pass, computes_in, graph_edit
from slowpath.passes.tensorflow.leave_xla import unmark_functions

OVERFLOW_MARK = re.compile(r"slowpath overflow (\d+) (input|result) : Tensor had [^.]*Inf")
SEVERAL_OUTPUTS = ("Split", "Unpack", "FusedBatchNorm")  # one cast cannot take over the name of these
# Given a scope, a 16-bit edge, and the node whose input or result it is, returns the edge to read instead.
Tap = Callable[[Scope, str, str, str], str]


@cache
def narrowable() -> dict[str, slice]:
    """The ops that are safe in 16 bits, each with those of its inputs that hold the data."""
    rows = csv.reader(Path(__file__).with_name("narrowable.csv").read_text("utf-8").splitlines()[1:])
    return {op: slice(int(first or 0), int(end) if end else None) for op, first, end in rows}


def operand_indices(node: Any) -> range:
    return range(sum(not is_control(edge) for edge in node.input))[narrowable()[node.op]]


def to_16_bits(ops: Sequence[Op], dtype: str) -> Pass:
    def edit(model: TensorFlowModel, graph_def: Any, objects: Any) -> None:
        _narrow(model, graph_def, ops, dtype)

    names = tuple(op.name for op in ops if op.is_heavy)
    return Pass(f"cast-to-mixed-{dtype}", PRECISION_CHANGE, graph_edit(edit), names, computes_in(dtype))


def _narrow(
    model: TensorFlowModel, graph_def: Any, ops: Sequence[Op], dtype: str, tap: Tap | None = None
) -> None:
    protected = model.nodes_named_outside()  # they are fed or fetched, and so must still give float32
    names: dict[str, list[str]] = defaultdict(list)
    for function, name in dict.fromkeys(op.ref for op in ops):
        names[function].append(name)
    for scope in scopes_of(graph_def).values():
        if scope.name in names:
            _Narrowing(scope, dtype, tap).apply(names[scope.name], () if scope.function else protected)


def overflow_probe(ops: Sequence[Op]) -> Pass:
    """`ops` in float16, made to fail at the first of them that meets an infinity."""
    numbers = {op.ref: number for number, op in enumerate(ops)}

    def check(scope: Scope, edge: str, name: str, side: str) -> str:
        node = scope.add(f"{name}/check", "CheckNumerics", [edge], T=HALF)
        node.attr["message"].s = f"slowpath overflow {numbers[scope.name, name]} {side}".encode()
        return scope.edge(node.name)

    def edit(model: TensorFlowModel, graph_def: Any, objects: Any) -> None:
        unmark_functions(graph_def, objects, model.scopes.keys() - {""})  # XLA drops the checks
        _narrow(model, graph_def, ops, "float16", check)

    return Pass("overflow-probe", PRECISION_CHANGE, graph_edit(edit))


class _Narrowing:
    def __init__(self, scope: Scope, dtype: str, tap: Tap | None) -> None:
        self._scope, self._dtype, self._half = scope, dtype, TYPE_CODES[dtype]
        self._tap: Tap = tap or (lambda scope, edge, name, side: edge)
        self._narrow: set[str] = set()
        self._casts: dict[str, str] = {}

    def apply(self, names: list[str], protected: Collection[str]) -> None:
        scope, nodes = self._scope, list(self._scope.nodes)
        chosen = {
            name: scope.by_name[name]
            for name in names
            if not (name in protected and scope.by_name[name].op.startswith(SEVERAL_OUTPUTS))
        }
        self._narrow = {name for name in chosen if name not in protected}
        for node in nodes:
            operands = operand_indices(node) if node.name in chosen else ()
            for index, edge in enumerate(node.input):
                node.input[index] = (
                    self._in_16_bits(edge, node) if index in operands else self._in_float32(edge)
                )
        results = scope.function.ret if scope.function else {}
        for key in sorted(results):
            results[key] = self._in_float32(results[key])
        for name, node in chosen.items():
            for key in data_type_attributes(node.op):
                node.attr[key].type = self._half
            if name in protected:
                self._hand_name_to_a_cast(node)

    def _is_narrow(self, edge: str) -> bool:
        if is_control(edge) or node_name(edge) not in self._narrow:
            return False
        # Batch normalization gives its statistics in float32, whatever the type of its data.
        is_first = edge.partition(":")[2] in ("", "0", "y:0")
        return is_first or not self._scope.by_name[node_name(edge)].op.startswith("FusedBatchNorm")

    def _in_16_bits(self, edge: str, reader: Any) -> str:
        if self._is_narrow(edge):
            return self._tap(self._scope, edge, node_name(edge), "result")
        if edge not in self._casts:
            self._casts[edge] = self._cast(f"{reader.name}/to_{self._dtype}", edge, FLOAT, self._half, reader)
        return self._tap(self._scope, self._casts[edge], reader.name, "input")

    def _in_float32(self, edge: str) -> str:
        if not self._is_narrow(edge):
            return edge
        if edge not in self._casts:
            name = node_name(edge)
            source = self._tap(self._scope, edge, name, "result")
            self._casts[edge] = self._cast(
                f"{name}/to_float32", source, self._half, FLOAT, self._scope.by_name[name]
            )
        return self._casts[edge]

    def _cast(self, name: str, edge: str, source: int, target: int, beside: Any) -> str:
        cast = self._scope.add_cast(name, edge, source, target)
        self._scope.by_name[node_name(cast)].device = beside.device
        return cast

    def _hand_name_to_a_cast(self, node: Any) -> None:
        name = str(node.name)
        self._scope.rename(node, f"{name}/{self._dtype}")
        self._cast(name, self._tap(self._scope, node.name, name, "result"), self._half, FLOAT, node)
        if "_output_shapes" in node.attr:
            self._scope.by_name[name].attr["_output_shapes"].CopyFrom(node.attr["_output_shapes"])
