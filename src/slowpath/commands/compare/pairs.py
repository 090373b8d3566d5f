"""From a started contest to a comparison for each pair. A side that dies on the way is a result."""

from __future__ import annotations

from collections.abc import Sequence

from slowpath.commands.compare.lineup import Contest, Entrant
from slowpath.measure.timing.clock import Pair
from slowpath.measure.timing.statistics import gate_verdict, is_decided
from slowpath.results.comparison import Comparison
from slowpath.results.errors import CannotLoad, CannotRun
from slowpath.results.measurements import Speedup


def compare_pairs(
    contest: Contest, pairs: Sequence[Pair], percent: float | None, is_one_model: bool
) -> list[Comparison]:
    def is_settled(speedup: Speedup) -> bool:
        return is_decided(speedup) and (percent is None or gate_verdict(speedup, percent) != "inconclusive")

    while True:
        _refuse_if_nothing_to_compare(contest.entrants, is_one_model)
        try:
            outputs = {pair: contest.outputs(pair) for pair in pairs}
            speedups = contest.race(pairs, is_settled)
            blames = {pair: contest.blame(pair, speedup) for pair, speedup in speedups.items()}
            break
        except CannotRun as error:
            if not contest.drop_the_dead(error):
                raise
    comparisons = []
    for pair in pairs:
        before, after = (contest.entrants[index] for index in pair)
        summary = _summary(before, after, speedups.get(pair))
        comparisons.append(
            Comparison(
                before.label, after.label, summary, speedups.get(pair), outputs[pair], blames.get(pair, ())
            )
        )
    return comparisons


def _refuse_if_nothing_to_compare(entrants: Sequence[Entrant], is_one_model: bool) -> None:
    crashes = [each.crash for each in entrants if each.crash]
    if len(crashes) == len(entrants):
        raise crashes[0]
    for entrant in entrants:
        if not is_one_model and isinstance(entrant.crash, CannotLoad) and not entrant.crash.lacks_an_op:
            raise CannotRun(f"{entrant.input} does not load: {entrant.crash.cause}.", entrant.crash.next_step)


def _summary(before: Entrant, after: Entrant, speedup: Speedup | None) -> str:
    if speedup is None:
        return " ".join(
            f"It crashes with {each.label}. {each.crash.message}" for each in (before, after) if each.crash
        )
    if speedup.effect in ("faster", "slower"):
        return f"{after.label} is {speedup} than {before.label}."
    if speedup.effect == "same":
        return f"{after.label} and {before.label} run at {speedup}."
    return (
        f"The race of {after.label} against {before.label} is {speedup}: too noisy to decide. Raise --budget."
    )
