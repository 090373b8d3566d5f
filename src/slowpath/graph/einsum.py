"""An Einsum's equation."""

from __future__ import annotations

from slowpath.graph.view import Op


def terms_of(op: Op) -> tuple[list[str], str]:
    """The labels of each operand, and those of the result. An ellipsis stays as it is."""
    operands, _, result = op.attributes["equation"].replace(" ", "").partition("->")
    return operands.split(","), result
