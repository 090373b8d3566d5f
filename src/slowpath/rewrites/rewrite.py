"""The two kinds of rewrite that a rule can propose."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from slowpath.formats.model import GetWorker, Model
from slowpath.formats.recognise import read_model
from slowpath.graph.builder import Lowering
from slowpath.graph.view import Op
from slowpath.measure.bench import Bench


@dataclass(frozen=True)
class ModelRewrite:
    """Changes the model as a whole. `write` raises Refusal when it does not apply."""

    name: str
    tolerance: float
    write: Callable[[Model, Path, GetWorker], None]

    def apply(self, model: Model, bench: Bench) -> Model:
        """The rewritten model, read back from the file that would be shipped."""
        path = bench.new_path(f"candidate{model.suffix}")
        self.write(model, path, bench.spare_worker)
        return read_model(path)


@dataclass(frozen=True)
class OpRewrite:
    """Replaces single ops. `forms` gives the ways to write one op, or raises Refusal."""

    name: str
    tolerance: float
    ops: tuple[Op, ...]
    forms: Callable[[Op], Sequence[Lowering]]
    as_one_group: bool = False  # all the ops or none, in their first form


Rewrite = ModelRewrite | OpRewrite
