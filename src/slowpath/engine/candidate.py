"""One way to run a model: a file, how it was made, and the settings of its worker."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from slowpath.formats.model import Model
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.pool import WorkerPool
from slowpath.measure.verify.outputs import EXACT
from slowpath.results.findings import RewriteOutcome
from slowpath.results.measurements import Outputs, Speedup
from slowpath.results.tuning import Entry, RunSettings, Status
from slowpath.results.wording import count


@dataclass(frozen=True)
class Recipe:
    """`is_proven` holds while each step was shown equal to the one before, if only with its ops cut out."""

    pool: WorkerPool
    steps: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()  # the settings that differ from the original's, in words
    outcomes: tuple[RewriteOutcome, ...] = ()
    tolerance: float = EXACT
    is_proven: bool = True
    is_converted: bool = False  # to another format, where names may differ

    @property
    def name(self) -> str:
        return ", ".join([" + ".join(self.steps) or "original", *self.changes])

    @property
    def complexity(self) -> tuple[bool, int, int]:
        """Of two that are as fast, the one that asks less of the user wins."""
        return self.is_converted, len(self.changes), len(self.steps)

    def then(self, step: str, tolerance: float = EXACT) -> Recipe:
        return replace(
            self, steps=(*self.steps, step), tolerance=max(self.tolerance, tolerance), is_proven=False
        )

    def after(self, outcome: RewriteOutcome) -> Recipe:
        """With a rewrite that was tried as `fix` tries it."""
        grown = self.then(outcome.name, outcome.outputs.tolerance if outcome.outputs else EXACT)
        return replace(grown, outcomes=(*self.outcomes, outcome), is_proven=self.is_proven)

    def converted(self, step: str, pool: WorkerPool) -> Recipe:
        return replace(self.then(step), pool=pool, is_converted=True)

    def with_threads(self, threads: int) -> Recipe:
        others = tuple(each for each in self.changes if "thread" not in each)
        changes = (*others, count(threads, "thread"))
        return replace(self, pool=self.pool.variant(threads=threads), changes=changes)

    def with_switch(self, setting: str, title: str, is_on: bool) -> Recipe:
        changes = (*self.changes, f"{title} {'on' if is_on else 'off'}")
        return replace(self, pool=self.pool.variant(**{setting: is_on}), changes=changes)

    def entry(self, status: Status, reason: str) -> Entry:
        given = self.pool.settings
        settings = RunSettings(given.threads, given.onednn, given.xnnpack, given.variables)
        return Entry(self.name, given.runtime, status, reason, self.steps, settings)


@dataclass(eq=False)
class Candidate:
    """A recipe that ran. `speedup` and `outputs` are against the original, which has neither."""

    recipe: Recipe
    whole: LoadedModel
    speedup: Speedup | None = None
    outputs: Outputs | None = None
    status: Status = "dropped"
    reason: str = ""

    @property
    def model(self) -> Model:
        return self.whole.model

    @property
    def ratio(self) -> float:
        return self.speedup.ratio if self.speedup else 1.0

    @property
    def is_compiled(self) -> bool:
        return bool(self.whole.graph.compiled_ops)

    def entry(self, original_ms: float) -> Entry:
        entry = self.recipe.entry(self.status, self.reason)
        return replace(
            entry,
            settings=replace(entry.settings, threads=self.whole.facts["threads"]),
            ms=original_ms / self.ratio,
            speedup=self.speedup,
            outputs=self.outputs,
            size_bytes=size_of(self.model.path),
        )


def size_of(path: Path) -> int:
    return (
        sum(size_of(item) for item in path.iterdir() if item.exists())
        if path.is_dir()
        else path.stat().st_size
    )
