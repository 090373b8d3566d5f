"""The heats of the candidates that trade accuracy for speed."""

from __future__ import annotations

import copy
import math
from contextlib import closing
from dataclasses import replace

from slowpath.backends.plans import OUT_OF_REACH, Variation
from slowpath.backends.registry import backend_of
from slowpath.engine.candidate import Candidate
from slowpath.engine.policy import HEAT
from slowpath.engine.tournament.heats import Standing, Tournament
from slowpath.engine.tournament.layer_search import LayerSearch
from slowpath.engine.trial import Status, Trial
from slowpath.measure.inputs.port_map import PortMap
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.runner import Call, Runner
from slowpath.passes.base import Pass, PassContext, PassResult
from slowpath.results.errors import Refusal

MARGINS = (0.2, 0.5)  # of the loss that is allowed. The second is for when the held-out rows fail the first
WORTH_A_SEARCH = 1.05  # times the leader's speed


def race_lossy(tournament: Tournament) -> None:
    """From the best exact candidate of each runtime. Each pass is tried whole, and then in part."""
    tournament.reserved, options = 0, tournament.job.options
    if options.tolerance is not None and options.inputs is None:
        tournament.job.caveat("Quantized candidates need real data as well as --tolerance: add --inputs.")
    if not options.accepts_loss:
        return
    ranked = [each for each in tournament.ranked if tournament.may_win(each.candidate.model)]
    bests = {each.candidate.model.runtime: each for each in reversed(ranked)}.values()
    for best in sorted(bests, key=lambda each: -each.ratio):
        with tournament.as_a_row(best.candidate.recipe):
            _race_from(tournament, _fit_for_lossy(best))
        tournament.drop_the_losers()


def _race_from(tournament: Tournament, source: Standing) -> None:
    misses = []
    for step in backend_of(source.candidate.model).lossy_passes(
        _with_tuning_rows(tournament, source.candidate)
    ):
        with tournament.as_a_row(source.candidate.recipe.then(step)):
            misses += _enter_whole(tournament, source, step)
    for ratio, step, narrowed in sorted(misses, key=lambda each: -each[0]):
        planned = source.candidate.recipe.then(replace(step, name=f"partial-{step.name}"))
        if ratio < WORTH_A_SEARCH * tournament.finalists[0].ratio:
            tournament.skip(planned, "Even on all its layers, it would not be faster than the leader.")
        elif tournament.has_time_for(planned):
            with tournament.as_a_row(planned):
                _enter_in_part(tournament, source, step, narrowed)


def _enter_whole(
    tournament: Tournament, source: Standing, step: Pass
) -> list[tuple[float, Pass, LoadedModel]]:
    """If it misses the bar, its speed and its model are returned, to search in."""
    evaluator, base = tournament.evaluator, source.candidate
    planned, lag = base.recipe.then(step), tournament.finalists[0].ratio / source.ratio
    if not step.ops or lag > OUT_OF_REACH:
        behind = f"Without this change it is {lag:.1f}x slower than the leader."
        tournament.skip(planned, behind if step.ops else step.no_match)
        return []
    if not tournament.has_time_for(planned):
        return []
    base.recipe.pool.say(f"Trying {step.name}")
    try:
        made = step.require(base.model, PassContext(base.recipe.pool))
    except Refusal as refusal:
        tournament.skip(planned, refusal.message)
        return []
    pool = base.recipe.pool
    with closing(Runner(pool, made.model)) as runner:
        narrowed = LoadedModel(runner, base.loaded.workload)
        outputs = evaluator.accuracy.on_search_rows(runner, MARGINS[0])
        if outputs.verdict != "different":
            as_made = replace(step, make=lambda model, context: PassResult(made.model))
            if _enter_at_any_time(tournament, source, as_made):
                return []
        [speedup] = evaluator.time([evaluator.original.loaded, narrowed], HEAT)
    if outputs.verdict == "different":
        new = Candidate(made.model, planned)
        missed = Trial(
            Status.UNVERIFIED, f"Its outputs are different: {outputs.reason}.", new, outputs, speedup
        )
        tournament.note_loss(planned, missed)
    return [(speedup.ratio, step, narrowed)] if step.only and len(step.ops) > 1 else []


def _enter_in_part(tournament: Tournament, source: Standing, step: Pass, narrowed: LoadedModel) -> None:
    base = source.candidate
    base.reopen()
    narrowed.runner.restart()
    with closing(narrowed.runner):
        search = LayerSearch(tournament.evaluator.accuracy, base.loaded, step, narrowed)
    base.recipe.pool.say(f"Measuring what {step.name} does to each layer")
    search.measure(lambda: tournament.seconds_left)
    for margin in MARGINS:
        if (chosen := search.choose(margin)) is None:
            planned = base.recipe.then(replace(step, name=f"partial-{step.name}"))
            return tournament.skip(planned, "Not even its least harmful layer stays within the bar.")
        if _enter_at_any_time(tournament, source, chosen):
            return None
        if not tournament.has_time:
            return None


def _enter_at_any_time(tournament: Tournament, source: Standing, step: Pass) -> Standing | None:
    """Most of its cost has been paid."""
    tournament.reserved = -math.inf
    try:
        return tournament.enter(source, Variation(source.candidate.recipe.pool, step))
    finally:
        tournament.reserved = 0


def _with_tuning_rows(tournament: Tournament, source: Candidate) -> LoadedModel:
    """So that no pass can calibrate on a row that is held out."""
    evaluator, loaded = tournament.evaluator, copy.copy(source.loaded)
    graph = evaluator.original.loaded.graph
    ports = PortMap.of(graph, loaded.graph, with_outputs=False)
    rows = [ports.for_second(Call(graph.signature, each)).feeds for each in evaluator.accuracy.tuning]
    loaded.workload = replace(loaded.workload, given=rows)
    return loaded


def _fit_for_lossy(best: Standing) -> Standing:
    """As it was before the first rewrite that does not quantize well, with the same settings."""
    last = earlier = best.candidate
    unfit = backend_of(last.model).unfit_for_lossy
    while earlier.made_from and not unfit.isdisjoint(earlier.recipe.step_names):
        earlier = earlier.made_from
    if earlier is last:
        last.reopen()
        return best
    undone = {step.name for step in last.recipe.since(earlier.recipe)}
    source = replace(
        earlier,
        recipe=replace(last.recipe, steps=earlier.recipe.steps),
        subject=LoadedModel(Runner(last.recipe.pool, earlier.model), earlier.loaded.workload),
        gains=tuple(each for each in last.gains if each.name not in undone),
        outcomes=tuple(each for each in last.outcomes if each.name not in undone),
    )
    ratio = best.ratio / math.prod(each.ratio for each in last.gains if each.name in undone)
    return Standing(source, best.speedup and replace(best.speedup, ratio=ratio))
