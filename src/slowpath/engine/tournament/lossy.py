"""The heats of the candidates that trade accuracy for speed."""

from __future__ import annotations

from slowpath.backends.plans import Variation
from slowpath.backends.registry import backend_of
from slowpath.engine.tournament.heats import Tournament


def race_lossy(tournament: Tournament) -> None:
    """From the best exact candidate of each runtime that may win."""
    tournament.reserved, options = 0, tournament.job.options
    if options.tolerance is not None and options.inputs is None:
        tournament.job.caveat("Quantized candidates need real data as well as --tolerance: add --inputs.")
    if not options.accepts_loss:
        return
    fit = [
        each
        for each in reversed(tournament.ranked)
        if tournament.may_win(each.candidate.model)
        and backend_of(each.candidate.model).unfit_for_lossy.isdisjoint(each.candidate.recipe.step_names)
    ]
    for source in {each.candidate.model.runtime: each for each in fit}.values():
        source.candidate.reopen()
        for step in backend_of(source.candidate.model).lossy_passes(source.candidate.loaded):
            tournament.enter(source, Variation(source.candidate.recipe.pool, step))
        tournament.drop_the_losers()
