"""The final, in new processes, and a last run of the winner alone against the original.

The best of many noisy times is too good, so no figure that chose the winner is reported for it.
"""

from __future__ import annotations

from slowpath.engine.candidate import Candidate
from slowpath.engine.tournament.heats import Race
from slowpath.measure.pool import start_spares_for
from slowpath.measure.timing.clock import CLOSE_CALL, TimingBudget, confirmed_race
from slowpath.measure.timing.clock import race as time_sides
from slowpath.measure.timing.statistics import SAME_WITHIN
from slowpath.results.errors import SlowpathError

CONTENDS_WITHIN = 1.5  # of the leader's time in the heats
ROUNDS = 3
TIE = SAME_WITHIN**0.5


def find_winner(race: Race, effort: TimingBudget) -> Candidate | None:
    """None if no candidate is in a format that the user can take."""
    race.drop_the_losers()
    best = race.finalists
    finalists = [each for each in best if each.ratio * CONTENDS_WITHIN >= best[0].ratio]
    for each in finalists:
        each.status = "finalist"
    # Those far behind are reserves: a leader that fails must not leave the user with the original.
    order = [*_in_finishing_order(race, finalists, effort), *best[len(finalists) :]]
    may_stay = race.may_win(race.original.model)
    for candidate in order:
        if candidate is race.original or _is_confirmed(race, candidate, effort, must_gain=may_stay):
            return candidate
    return race.original if may_stay else None


def _in_finishing_order(race: Race, finalists: list[Candidate], effort: TimingBudget) -> list[Candidate]:
    if len(finalists) < 2:
        return finalists
    race.original.whole.pool.say("Racing the finalists")
    lags, close = dict.fromkeys(finalists, 1.0), finalists
    try:
        # A TensorFlow model can be a third faster in one process than in the next, so its worst round counts.
        for _ in range(ROUNDS):
            lags |= {each: max(lags[each], lag) for each, lag in _lags(close, effort).items()}
            close = [each for each in close if lags[each] < CLOSE_CALL]
            if len(close) < 2:
                break
    except SlowpathError:
        return finalists  # the one that crashed shows when it is confirmed
    least = min(lags.values())
    tied = sorted((each for each in lags if lags[each] <= least * TIE), key=lambda c: c.recipe.complexity)
    behind = sorted((each for each in lags if each not in tied), key=lambda each: lags[each])
    for each in tied[1:]:
        each.reason = "In the final it tied with a simpler candidate."
    for each in behind:
        each.reason = f"In a round of the final it was {lags[each]:.2f}x slower than the fastest."
    return [*tied, *behind]


def _lags(finalists: list[Candidate], effort: TimingBudget) -> dict[Candidate, float]:
    """Each one's time over the fastest's, in processes that no call at another size has warmed."""
    start_spares_for([each.whole.pool for each in finalists])
    for each in finalists:
        each.whole.runner.restart()
    pairs = [(0, place) for place in range(1, len(finalists))]
    _, gains = time_sides([each.whole.side for each in finalists], pairs, effort)
    speeds = [1.0, *(gain.ratio for gain in gains)]
    return {each: max(speeds) / speed for each, speed in zip(finalists, speeds, strict=True)}


def _is_confirmed(race: Race, candidate: Candidate, effort: TimingBudget, must_gain: bool) -> bool:
    original, whole = race.original.whole, candidate.whole
    whole.pool.say(f"Confirming {candidate.recipe.name} in new processes")
    start_spares_for([original.pool, whole.pool])
    original.runner.restart()
    try:
        whole.runner.restart()
        # Timed before it is verified: calls at other shapes would fill the runtime's kernel caches.
        _, [candidate.speedup] = confirmed_race([original.side, whole.side], [(0, 1)], effort)
        candidate.outputs = race.verify(candidate)
    except SlowpathError as error:
        if not original.runner.worker.alive:
            raise
        candidate.status, candidate.reason = "failed", error.message
        return False
    if doubt := race.doubt(candidate.recipe, candidate.outputs):
        candidate.status, candidate.reason = "failed", doubt
        return False
    if must_gain and candidate.speedup.effect != "faster":
        candidate.reason = f"Run again in new processes, it is {candidate.speedup}."
        return False
    return True
