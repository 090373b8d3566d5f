"""One way to run a model: a file, how it was made, and the settings of its worker."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from slowpath.backends.plans import Variation
from slowpath.engine.gpu_use import lost_gpu
from slowpath.formats.model import Model
from slowpath.measure.loaded import LoadedModel, Subject
from slowpath.measure.pool import WorkerPool
from slowpath.passes.base import Pass
from slowpath.results.findings import RewriteOutcome, Tradeoff
from slowpath.results.tuning import Gain


@dataclass(frozen=True)
class Recipe:
    """The way from the original to a candidate."""

    pool: WorkerPool
    steps: tuple[Pass, ...] = ()
    changes: dict[str, str] = field(default_factory=dict)  # by setting, in words

    @property
    def step_names(self) -> tuple[str, ...]:
        return tuple(name for step in self.steps for name in (*step.earlier, step.name))

    @property
    def name(self) -> str:
        return ", ".join([" + ".join(self.step_names) or "original", *self.changes.values()])

    @property
    def is_converted(self) -> bool:
        return any(step.converts for step in self.steps)

    def since(self, earlier: Recipe) -> tuple[Pass, ...]:
        return self.steps[len(earlier.steps) :]

    def then(self, step: Pass) -> Recipe:
        return replace(self, steps=(*self.steps, step))

    def varied(self, variation: Variation) -> Recipe:
        recipe = self.then(variation.step) if variation.step else self
        changes = dict([variation.change] if variation.change else [])
        return replace(recipe, pool=variation.pool, changes=self.changes | changes)


@dataclass(eq=False)
class Candidate:
    """`is_proven` holds while each step was shown equal to the one before, if only op by op."""

    model: Model
    recipe: Recipe
    subject: Subject | None = None  # None until it is loaded
    is_proven: bool = True
    declared: tuple[Tradeoff, ...] = ()  # by its passes
    outcomes: tuple[RewriteOutcome, ...] = ()  # of its steps, where a verb keeps them
    found: tuple[Tradeoff, ...] = ()  # by the evaluator, against the original
    first_release: tuple[int, ...] = ()  # what the first model of its line in this format needed
    in_isolation: tuple[str, ...] = ()  # what the ops of its passes that requantize showed alone
    gains: tuple[Gain, ...] = ()  # of each step and setting, where a verb keeps them
    made_from: Candidate | None = None  # by its last pass

    @property
    def is_lossy(self) -> bool:
        return any(each.kind == "precision" for each in self.declared)

    @property
    def tradeoffs(self) -> tuple[Tradeoff, ...]:
        return (*self.declared, *self.found)

    def trades_since(self, base: Candidate) -> list[Tradeoff]:
        """A loss of the GPU is worded anew for each model, and is a new trade only if it got worse."""
        new = [each for each in self.tradeoffs if each not in base.tradeoffs]
        if any(each.kind == "gpu-delegate" for each in base.found) and not lost_gpu(base.model, self.model):
            return [each for each in new if each.kind != "gpu-delegate"]
        return new

    @property
    def line(self) -> list[Candidate]:
        """From the original to this one."""
        return [*self.made_from.line, self] if self.made_from else [self]

    @classmethod
    def of(cls, loaded: LoadedModel) -> Candidate:
        return cls(loaded.model, Recipe(loaded.pool), loaded)

    @property
    def loaded(self) -> LoadedModel:
        assert isinstance(self.subject, LoadedModel)
        return self.subject

    @property
    def runs(self) -> bool:
        return isinstance(self.subject, LoadedModel)

    def close(self) -> None:
        """Its process goes. Its file stays."""
        if self.runs:
            self.loaded.runner.close()

    def reopen(self) -> None:
        if self.runs and not self.loaded.runner.is_open:
            self.loaded.runner.restart()
