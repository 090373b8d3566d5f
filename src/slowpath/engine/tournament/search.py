"""Candidates from the rules' rewrites, and from those that only `tune` tries."""

from __future__ import annotations

from dataclasses import replace

from slowpath.engine.candidate import Candidate
from slowpath.engine.evaluator import Attempt
from slowpath.engine.tournament.heats import HEAT, OUT_OF_TIME, Race
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.timing.clock import race as time_sides
from slowpath.passes.base import Pass
from slowpath.passes.cleanups import cleanups
from slowpath.results.errors import Reason, Refusal, SlowpathError
from slowpath.results.findings import RewriteOutcome


def with_the_rules(race: Race, start: Candidate) -> Candidate:
    """As `fix` goes, but every rival that gains stays in the race."""
    current = start
    for rule in race.job.rules:
        if rule.suspects:  # their rewrites are XLA and frozen weights, which race as settings
            continue
        rivals = race.job.rewrites_for(rule, current.whole.graph, current.model.runtime)
        if rivals and race.has_time:
            current.recipe.pool.start_spares(len(rivals))
        gains = [gain for rewrite in rivals if (gain := _attempt(race, current, rule.name, rewrite))]
        current = max(gains, key=lambda each: each.ratio, default=current)
    return current


def _attempt(race: Race, current: Candidate, rule: str, rewrite: Pass) -> Candidate | None:
    planned = current.recipe.then(rewrite.name)
    if not race.has_time:
        race.others.append(planned.entry("skipped", OUT_OF_TIME))
        return None
    with race.as_a_row(planned):
        [outcome, *_], result = Attempt(race.job, current.whole, rule, rewrite, keep_slower=False).run()
        if outcome.kept:
            assert isinstance(result, LoadedModel)
            return race.admit(current.recipe.after(outcome), result)
        _note_loss(race, current, outcome)
    return None


def _note_loss(race: Race, current: Candidate, outcome: RewriteOutcome) -> None:
    is_wrong = outcome.outputs is not None and outcome.outputs.verdict != "equal"
    reason = outcome.reason.replace("Against the original", f"Against {current.recipe.name},")
    race.others.append(current.recipe.then(outcome.name).entry("failed" if is_wrong else "dropped", reason))


def streamlined(race: Race, start: Candidate) -> Candidate:
    """Each of these may gain only a few percent, so one stays unless it loses. Together they make one row."""
    current = start
    for rewrite in cleanups(start.whole.graph):
        if not race.has_time:
            race.others.append(current.recipe.then(rewrite.name).entry("skipped", OUT_OF_TIME))
            break
        with race.as_a_row(current.recipe.then(rewrite.name)):
            better = _unless_it_loses(race, current, rewrite)
            if better and current is not start:
                current.whole.runner.close()
            current = better or current
    if current is not start:
        with race.as_a_row(current.recipe):
            return race.admit(current.recipe, current.whole) or start
    return start


def _unless_it_loses(race: Race, current: Candidate, rewrite: Pass) -> Candidate | None:
    recipe = current.recipe.then(rewrite.name, rewrite.tolerance)
    recipe.pool.say(f"Trying {rewrite.name}")
    try:
        model = rewrite.apply(current.model, recipe.pool)
    except Refusal:  # it found nothing to change
        return None
    candidate = Candidate(recipe, race.load(recipe, model))
    try:
        outputs = race.verify(candidate)
        if doubt := race.doubt(recipe, outputs):
            raise Refusal(Reason.CHANGES_BEHAVIOUR, doubt)
        _, [gain] = time_sides([current.whole.side, candidate.whole.side], [(0, 1)], HEAT)
    except (Refusal, SlowpathError):
        candidate.whole.runner.close()
        raise
    if gain.effect == "slower" or (gain.high or gain.ratio) < 1:
        candidate.whole.runner.close()
        race.others.append(recipe.entry("dropped", f"With {rewrite.name} it is {gain}."))
        return None
    outcome = RewriteOutcome(rewrite.name, "tune", True, f"It is {gain}.", rewrite.ops, gain, outputs)
    candidate.recipe = replace(recipe, outcomes=(*recipe.outcomes, outcome))
    return candidate
