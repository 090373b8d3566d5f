"""How the runtime groups the ops of a subgraph that a delegate could take."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from slowpath.graph.view import Op, Tensor
from slowpath.passes.gpu.operands import unpacks_float16

CALLS_WITH_EFFECTS = ("IF", "WHILE", "CALL_ONCE")


def by_subgraph(ops: Iterable[Op]) -> dict[int, list[Op]]:
    """The first is the signature's own."""
    groups = defaultdict[int, list[Op]](list)
    for op in ops:
        groups[op.ref[0] if isinstance(op.ref, tuple) else 0].append(op)
    return dict(groups)


def partitions(ops: Sequence[Op], refused: Container[Op]) -> list[list[Op]]:
    """The two sides take turns, and each turn takes all its side's ops that are ready."""
    if not any(op in refused for op in ops):
        return [list(ops)] if ops else []
    turns = defaultdict[int, list[Op]](list)
    written: dict[Tensor, int] = {}
    last_effect, starts_outside = 0, None
    for op in ops:
        is_outside = op in refused or unpacks_float16(op)
        starts_outside = is_outside if starts_outside is None else starts_outside
        has_effect = _has_effect(op)
        ready = max([last_effect * has_effect, *(written.get(each, 0) for each in op.inputs)])
        turn = ready + (ready % 2 != (is_outside != starts_outside))
        written.update(dict.fromkeys(op.outputs, turn))
        last_effect = turn if has_effect else last_effect
        if not is_outside:
            turns[turn].append(op)
    return [turns[turn] for turn in sorted(turns)]


def largest(groups: Iterable[list[Op]]) -> list[Op]:
    return max(groups, key=len, default=[])


def _has_effect(op: Op) -> bool:
    """Such ops keep their order."""
    return op.type in CALLS_WITH_EFFECTS or any(
        each.dtype == "resource" for each in (*op.inputs, *op.outputs)
    )
