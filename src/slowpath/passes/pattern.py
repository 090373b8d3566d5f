"""Graph patterns as passes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from slowpath.formats.model import Model
from slowpath.formats.recognise import read_model
from slowpath.graph.builder import Lowering
from slowpath.graph.view import Op
from slowpath.passes.base import Match, Pass, PassContext, PassResult
from slowpath.results.errors import Refusal


def op_pass(
    name: str,
    tolerance: float,
    ops: Iterable[Op],
    forms: Callable[[Op], Sequence[Lowering]],
    as_one_group: bool = False,
    is_sure: Callable[[Op], bool] = lambda op: False,
) -> Pass:
    def match(op: Op) -> Match:
        try:
            return Match(op, forms(op), is_sure=is_sure(op))
        except Refusal as refusal:
            return Match(op, refusal=refusal)

    def make(model: Model, context: PassContext) -> PassResult | None:
        choices = context.choose(matches, as_one_group)
        if not choices:
            return None
        path = context.path_for(model)
        tradeoffs = model.write_replaced({each.op: each.lowering for each in choices}, path)
        return PassResult(read_model(path), tradeoffs, tuple(choices))

    matches = tuple(map(match, ops))
    return Pass(name, tolerance, make, tuple(each.op.name for each in matches), matches=matches)
