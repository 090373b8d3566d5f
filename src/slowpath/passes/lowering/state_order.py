"""Variables read first and assigned last. Their ops keep their order, so in between they split a delegate."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from slowpath.graph.view import Kind, Op

FIRST, LAST = ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE"), ("ASSIGN_VARIABLE",)


def with_state_at_the_ends(ops: Sequence[Op]) -> list[Op]:
    """The ops of one subgraph. They stay as they are if any could see the difference."""
    assigned: set[Hashable] = set()
    for op in ops:
        has_handle = any(each.dtype == "resource" for each in (*op.inputs, *op.outputs))
        if op.type in ("READ_VARIABLE", *LAST):
            handle = op.inputs[0].producer
            if handle is None or handle.type != "VAR_HANDLE":
                return list(ops)
            variable = tuple(handle.options.get(key) or b"" for key in ("container", "shared_name"))
            if op.type in LAST:
                assigned.add(variable)
            elif variable in assigned:
                return list(ops)
        elif op.type in FIRST:
            if op.type == "CALL_ONCE" and assigned:
                return list(ops)
        elif has_handle or op.custom or op.kind is Kind.CONTROL:
            return list(ops)
    return sorted(ops, key=lambda op: (op.type not in FIRST) + (op.type in LAST))
