"""Heavy nodes into 16 bits, between casts: a stand-in for a mixed policy, to measure and throw away."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from slowpath.formats.tensorflow.nodes import FLOAT, TYPE_CODES
from slowpath.formats.tensorflow.scope import is_control, scopes_of
from slowpath.graph.view import Op


def narrow_nodes(graph_def: Any, ops: Iterable[Op], dtype: str) -> None:
    scopes, half = scopes_of(graph_def), TYPE_CODES[dtype]
    for op in {op.ref: op for op in ops}.values():
        scope = scopes[op.ref[0]]
        node = scope.by_name[op.ref[1]]
        edges = list(node.input)
        for index, tensor in enumerate(op.inputs):
            if not (op.conv and tensor is op.conv.output_shape):
                edges[index] = scope.add_cast(f"{node.name}/to_16_bits", edges[index], FLOAT, half)
        inner = scope.add(f"{node.name}/{dtype}", node.op, edges)
        for key in node.attr:
            inner.attr[key].CopyFrom(node.attr[key])
            if key in ("T", "Ta", "Tb", "Tout"):
                inner.attr[key].type = half
        output = "product" if node.op == "MatMul" else "output"
        scope.redirect({f"{node.name}:{output}:0": scope.edge(node.name, "y")}, scope.nodes)
        node.op = "Cast"
        node.input[:] = [scope.edge(inner.name, output), *filter(is_control, edges)]
        for key in set(node.attr) - {"_output_shapes"}:
            del node.attr[key]
        node.attr["SrcT"].type, node.attr["DstT"].type = half, FLOAT
