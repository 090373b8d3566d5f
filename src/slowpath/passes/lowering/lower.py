"""The pass that brings refused ops into XNNPACK, and changes no value."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from slowpath.graph.view import Graph
from slowpath.passes.base import Match, Pass
from slowpath.passes.lowering import arithmetic, moves
from slowpath.passes.pattern import Pattern, pattern_pass
from slowpath.passes.xnnpack.refusals import certain_refusal


def if_refused(pattern: Pattern) -> Pattern:
    """Its matches count only where XNNPACK refuses an op: by the runtime's word, or else by the table's."""

    def matches(graph: Graph) -> Iterator[Match]:
        for match in pattern(graph):
            yield replace(match, is_refused=any(map(certain_refusal, match.op.parts)))

    return matches


def lower_for_xnnpack(graph: Graph) -> Pass:
    return pattern_pass("lower-for-xnnpack", graph, *map(if_refused, (*arithmetic.PATTERNS, *moves.PATTERNS)))
