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
from slowpath.results.errors import CannotCopy, Reason, Refusal


@dataclass(frozen=True)
class ModelRewrite:
    """Changes the model as a whole. `write` raises Refusal when it does not apply.

    It returns the result only if the file does not say all, as for Keras. `in_source` is the same change
    in a Keras model's code. `to_time` may give a model that is as fast, without writing or copying one.
    """

    name: str
    tolerance: float
    write: Callable[[Model, Path, GetWorker], Model | None]
    ops: tuple[str, ...] = ()
    gives_up: str | None = None
    in_source: str = ""
    to_time: Callable[[Model], Model | None] = lambda model: None

    def apply(self, model: Model, bench: Bench) -> Model:
        """The rewritten model, read back from the file that would be shipped."""
        path = bench.new_path(f"candidate{model.suffix}")
        try:
            return self.write(
                model, path, bench.any_worker if model.keras else bench.spare_worker
            ) or read_model(path)
        except CannotCopy as cause:
            raise Refusal(
                Reason.USER_CODE, f"The model cannot be copied ({cause}). In its source: {self.in_source}"
            ) from None


@dataclass(frozen=True)
class OpRewrite:
    """Replaces single ops, or regions. `forms` gives the ways to write one, or raises Refusal.

    One that `is_sure` to gain takes its first form without being timed alone, if the whole model can be.
    """

    name: str
    tolerance: float
    ops: tuple[Op, ...]
    forms: Callable[[Op], Sequence[Lowering]]
    as_one_group: bool = False  # all the ops or none, in their first form
    is_sure: Callable[[Op], bool] = lambda op: False


Rewrite = ModelRewrite | OpRewrite
