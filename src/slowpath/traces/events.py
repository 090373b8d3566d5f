"""What every trace is read into."""

from __future__ import annotations

from dataclasses import dataclass

from slowpath.graph.view import Op
from slowpath.results.measurements import KernelSet


@dataclass
class Spent:
    """Time in one call of the model. `op` is None for work that maps to no one op of the file."""

    name: str
    type: str
    ms: float
    op: Op | None = None
    runs: float = 1
    backend: KernelSet | None = None
