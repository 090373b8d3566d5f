"""The heats: each candidate is made, held to the original and timed briefly against it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from slowpath.engine.candidate import Candidate, Recipe
from slowpath.formats.model import Model
from slowpath.graph.view import Graph
from slowpath.job import Job
from slowpath.measure.inputs.port_map import PortMap
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.runner import Runner
from slowpath.measure.timing.clock import TimingBudget, race
from slowpath.measure.verify.reference import Reference
from slowpath.results.errors import Reason, Refusal, SlowpathError
from slowpath.results.measurements import Outputs
from slowpath.results.tuning import Entry
from slowpath.results.wording import shape_text

FINALISTS = 3
HEAT = TimingBudget(seconds=0.4, at_most=1.0)
FOR_THE_FINAL = 0.15  # of the budget
FOR_STARTING = 10.0  # seconds. Waiting for workers is not charged to the budget, but only up to this
OUT_OF_TIME = "--budget ran out before it was tried."


class Race:
    """`may_win` says whether a model is in a format that the user can take."""

    def __init__(
        self, job: Job, original: LoadedModel, budget: float, may_win: Callable[[Model], bool]
    ) -> None:
        self.job, self._budget, self.may_win = job, budget, may_win
        self.original = Candidate(Recipe(original.pool), original)
        self.candidates = [self.original]
        self.others: list[Entry] = []  # what never became a candidate
        self._started = time.monotonic()
        self._matched: Reference | None = None

    @property
    def has_time(self) -> bool:
        is_overdue = time.monotonic() - self._started > self._budget + FOR_STARTING
        return not is_overdue and self.original.whole.pool.seconds_left > FOR_THE_FINAL * self._budget

    def ranked(self, wanted: Callable[[Candidate], bool] = lambda _: True) -> list[Candidate]:
        sound = (each for each in self.candidates if each.status != "failed" and wanted(each))
        return sorted(sound, key=lambda each: -each.ratio)

    @property
    def finalists(self) -> list[Candidate]:
        """The best of each runtime is among them, since a heat is too short to settle that choice."""
        ranked = self.ranked(lambda each: self.may_win(each.model))
        firsts = {each.model.runtime: each for each in reversed(ranked)}.values()
        rest = [each for each in ranked if each not in firsts][: FINALISTS - len(firsts)]
        return [each for each in ranked if each in firsts or each in rest]

    def enter(self, recipe: Recipe, make: Callable[[], Model]) -> Candidate | None:
        """None, and a row with the reason, if it does not get as far as a time."""
        if not self.has_time and self.finalists:
            self.others.append(recipe.entry("skipped", OUT_OF_TIME))
            return None
        with self.as_a_row(recipe):
            recipe.pool.say(f"Trying {recipe.name}")
            return self.admit(recipe, self.load(recipe, make()))
        return None

    @contextmanager
    def as_a_row(self, recipe: Recipe) -> Iterator[None]:
        """One candidate's failure does not end the race."""
        try:
            yield
        except Refusal as refusal:
            self.others.append(recipe.entry("failed", refusal.message))
        except SlowpathError as error:
            if not self.original.whole.runner.worker.alive:
                raise
            self.others.append(recipe.entry("failed", error.message))
        except (ArithmeticError, LookupError, MemoryError, ValueError) as error:
            reason = f"slowpath could not make it ({type(error).__name__}: {error})."
            self.others.append(recipe.entry("failed", reason))

    def load(self, recipe: Recipe, model: Model) -> LoadedModel:
        workload = self.original.whole.workload
        if recipe.is_converted:
            match = self._match(model)
            _require_the_same_shapes(match)
            given = [match.for_second(replace(workload.call, feeds=each)).feeds for each in workload.given]
            workload = replace(
                workload, graph=match.second, call=match.for_second(workload.call), given=given
            )
        return LoadedModel(Runner(recipe.pool, model), workload)

    def admit(self, recipe: Recipe, whole: LoadedModel) -> Candidate | None:
        candidate = Candidate(recipe, whole)
        try:
            candidate.outputs = self.verify(candidate)
            if doubt := self.doubt(recipe, candidate.outputs):
                self.others.append(replace(recipe.entry("failed", doubt), outputs=candidate.outputs))
                return None
            _, [candidate.speedup] = race([self.original.whole.side, whole.side], [(0, 1)], HEAT)
        finally:
            if candidate.speedup is None:
                whole.runner.close()
        self.candidates.append(candidate)
        return candidate

    def verify(self, candidate: Candidate) -> Outputs:
        original, recipe, given = self.original.whole, candidate.recipe, self.job.options.tolerance
        tolerance = recipe.tolerance if given is None else given
        if not recipe.is_converted:
            return original.reference.check(candidate.whole.runner, tolerance)
        match = self._match(candidate.model)
        self._matched = self._matched or Reference(original.runner, original.workload, match)
        return self._matched.check_matched(candidate.whole.runner, match, tolerance)

    def doubt(self, recipe: Recipe, outputs: Outputs) -> str | None:
        """Why it may not be shipped, if there is a reason."""
        if outputs.verdict == "equal" or (outputs.verdict == "unproven" and recipe.is_proven):
            return None
        hint = " Real data, with --inputs, may settle that." if outputs.verdict == "unproven" else ""
        return f"Its outputs are {outputs.verdict}: {outputs.reason}.{hint}"

    def drop_the_losers(self) -> None:
        """Their processes go. Their files stay, as another setting may suit them better."""
        kept = [self.original, *self.finalists]
        for candidate in self.candidates:
            if candidate not in kept:
                candidate.whole.runner.close()

    def _match(self, model: Model) -> PortMap:
        graph = self.original.whole.graph
        return PortMap.of(graph, _graph_for(graph, model), with_outputs=True)


def _graph_for(original: Graph, model: Model) -> Graph:
    return model.graph(original.signature if original.signature in model.signatures else None)


def _require_the_same_shapes(match: PortMap) -> None:
    """A converter may fix a free size, and the result would then refuse what the original takes."""
    for name, other in match.inputs.items():
        before, after = match.first.inputs[name].shape, match.second.inputs[other].shape
        if before != after:
            raise Refusal(
                Reason.CHANGES_BEHAVIOUR,
                f"Converted, input {name} takes {shape_text(after)}, where it took {shape_text(before)}.",
            )
