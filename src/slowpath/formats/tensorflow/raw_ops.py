"""A node as the arguments of its function in tf.raw_ops."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from slowpath.results.errors import Reason, Refusal

# A bare GraphDef holds no op definitions, so the heavy ops' argument names are listed.
HEAVY_ARGUMENTS = {
    **dict.fromkeys(["Conv2D", "Conv3D", "DepthwiseConv2dNative"], ("input", "filter")),
    **dict.fromkeys(["BatchMatMul", "BatchMatMulV2"], ("x", "y")),
    "Conv2DBackpropInput": ("input_sizes", "filter", "out_backprop"),
    "MatMul": ("a", "b"),
}
# Newer than some runtimes that the call has to run on, and of no effect on a CPU.
SKIPPED_ATTRIBUTES = {"grad_a", "grad_b", "grad_x", "grad_y", "use_cudnn_on_gpu", "N"}


@dataclass(frozen=True)
class RawCall:
    """`arguments` names each input, or all of them at once if `takes_list`."""

    type: str
    arguments: tuple[str, ...]
    attributes: dict[str, Any]
    takes_list: bool = False


def raw_call(node: Any, op_def: Any | None) -> RawCall:
    attributes = {
        name: value
        for name in sorted(node.attr)
        if name.isidentifier() and not name.startswith("_") and name not in SKIPPED_ATTRIBUTES
        if (value := _literal(node.attr[name])) is not None
    }
    if node.op == "Einsum":
        return RawCall(node.op, ("inputs",), attributes, takes_list=True)
    if node.op in HEAVY_ARGUMENTS:
        return RawCall(node.op, HEAVY_ARGUMENTS[node.op], attributes)
    if op_def is not None and node.op.isidentifier() and not op_def.is_stateful:
        is_plain = all(each.name.isidentifier() and not each.number_attr for each in op_def.input_arg)
        inferred = {each.type_attr for each in op_def.input_arg}
        if is_plain and all(each.type_attr in inferred for each in op_def.output_arg):
            return RawCall(node.op, tuple(each.name for each in op_def.input_arg), attributes)
    raise Refusal(Reason.UNSUPPORTED, "It cannot be called alone.")


def _literal(value: Any) -> Any:
    field = value.WhichOneof("value")
    if field == "s":
        return value.s.decode(errors="replace")
    if field == "list":
        return list(value.list.i) or None
    return getattr(value, field) if field in ("i", "f", "b") else None
