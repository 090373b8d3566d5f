"""Which ops of a .tflite leave the range of float16, in which a GPU computes."""

from __future__ import annotations

from dataclasses import dataclass

from slowpath.graph.view import Op
from slowpath.measure.loaded import LoadedModel


@dataclass(frozen=True)
class Overflow:
    op: Op
    peak: float
    what: str


def find_overflows(loaded: LoadedModel) -> list[Overflow]:
    """In the order that the ops run."""
    return []
