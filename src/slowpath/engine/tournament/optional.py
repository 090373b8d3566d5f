"""The heats of the optional runtimes. They get the original, and the best that the rewrites made of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from slowpath.backends.base import Backend
from slowpath.backends.plans import Route, Source, Variation
from slowpath.engine.tournament.batches import calls_in_use
from slowpath.engine.tournament.heats import Standing, Tournament
from slowpath.passes.base import in_memory


def race_optional(
    tournament: Tournament, backends: Sequence[Backend], plain: Standing, rewritten: Sequence[Standing]
) -> None:
    """`plain` is the original, or its export."""
    sources = list(dict.fromkeys([*sorted(rewritten, key=lambda each: -each.ratio), plain]))
    plans: list[tuple[Standing, Backend, Route]] = []
    for backend in backends:
        if missing := backend.not_installed(tournament.job.options.python):
            pool, step = tournament.evaluator.pool, in_memory(backend.name, tournament.job.model)
            unfit = Variation(pool.variant(runtime=backend.name), step, objection=missing)
            tournament.enter(tournament.original, unfit)
        elif backend.routes:
            plans += [
                (base, backend, route)
                for base in sources
                for route in backend.routes(_source(tournament, base))
            ]
    # Each runtime gets its first try before any gets its second.
    for base, backend, route in sorted(plans, key=lambda each: (each[2].is_detour, sources.index(each[0]))):
        pool = base.candidate.recipe.pool.for_runtime(backend.name)
        pool = pool.variant(device=None, keras=None, onednn=None, xnnpack=None)
        tournament.enter(_as_a_source(base), Variation(pool, route.step, objection=route.objection))
        tournament.drop_the_losers()


def _source(tournament: Tournament, base: Standing) -> Source:
    original, loaded = tournament.original.candidate.loaded, base.candidate.loaded
    calls = calls_in_use(original.workload)
    timed = [{name: list(sizes) for name, sizes in call.shapes.items()} for call in calls]
    return Source(loaded.model, loaded.graph, original.graph, timed, tournament.job.options.python)


def _as_a_source(base: Standing) -> Standing:
    """The size of its file says nothing of the converted one's, which is weighed when it is shipped."""
    declared = tuple(each for each in base.candidate.declared if each.kind != "size")
    return replace(base, candidate=replace(base.candidate, declared=declared))
