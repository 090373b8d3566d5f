"""Which candidates race: in each runtime the rules' rewrites, clean-ups and settings, then the lossy ones."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from slowpath.backends.base import Backend
from slowpath.backends.plans import OUT_OF_REACH, Variation
from slowpath.backends.registry import BACKENDS, backend_of
from slowpath.engine.candidate import Candidate
from slowpath.engine.chain import Chain, Stage
from slowpath.engine.policy import FIX, TUNE_MAY_TRADE, Policy
from slowpath.engine.stages import steps_as_stages
from slowpath.engine.tournament.heats import Standing, Tournament, credit
from slowpath.engine.tournament.lossy import race_lossy
from slowpath.engine.tournament.optional import Heat, plan_heats, run_heat
from slowpath.engine.trial import Status
from slowpath.hardware.cores import usable_cores
from slowpath.measure.timing.clock import CLOSE_CALL
from slowpath.passes.base import Pass
from slowpath.results.tuning import Gain
from slowpath.results.wording import count
from slowpath.rules import rules_of

# Where optional runtimes race, the shares of the time left that are kept for them, and then for settings.
FOR_OPTIONAL, FOR_SETTINGS = 0.3, 0.3


def run_the_heats(tournament: Tournament, allowed: Sequence[Backend]) -> None:
    """The optional runtimes come last, as they get what the rewrites made in the others."""
    base, home = tournament.original, backend_of(tournament.job.model)
    optional = [each for each in allowed if each.routes]
    installed = [each for each in optional if not each.not_installed(tournament.job.options.python)]
    has_optional = bool(installed)
    with tournament.holding_back(FOR_OPTIONAL * has_optional):
        if export := home.export(base.candidate.loaded.graph):
            base = _with_the_rules(tournament, base)
            base = tournament.enter(base, Variation(base.candidate.recipe.pool, export)) or base
        rewritten = []
        for mended in _in_each_runtime(tournament, base, BACKENDS.values() if has_optional else allowed):
            rewritten.append(_cleaned_up(tournament, mended))
            tournament.drop_the_losers()
            if not has_optional:
                _with_settings(tournament, rewritten[-1])
    if heats := plan_heats(tournament, optional, base, rewritten):
        _race_optional(tournament, heats, [each for each in rewritten if _backend(each) in allowed])
    race_lossy(tournament)
    _pass_on_the_quantized(tournament, installed)
    _on_other_devices(tournament, allowed)


def _on_other_devices(tournament: Tournament, allowed: Sequence[Backend]) -> None:
    """Last, so that nothing builds on them. The plain file goes too, as the rewrites suit the CPU."""
    for backend in allowed:
        exact = [
            each for each in tournament.ranked if _backend(each) is backend and not each.candidate.is_lossy
        ]
        for base in dict.fromkeys([min(exact, key=tournament.standings.index), exact[0]] if exact else []):
            if variation := backend.other_device(tournament.job, base.candidate.loaded):
                tournament.enter(base, variation, is_paid_for=True)
                tournament.drop_the_losers()


def _pass_on_the_quantized(tournament: Tournament, installed: Sequence[Backend]) -> None:
    """Their int8 kernels may be the faster ones."""
    lossy = (each for each in tournament.ranked if each.candidate.is_lossy and not _backend(each).routes)
    if (best := next(lossy, None)) and best.ratio >= tournament.ranked[0].ratio / CLOSE_CALL:
        for heat in plan_heats(tournament, installed, best, []):
            if not heat.is_spare:
                run_heat(tournament, heat)


def _race_optional(tournament: Tournament, heats: Sequence[Heat], rewritten: Sequence[Standing]) -> None:
    """All runtimes' settings wait for its first heats, whose times may rule them out."""
    with tournament.holding_back(FOR_SETTINGS):
        for heat in (each for each in heats if not each.is_spare):
            run_heat(tournament, heat)
    names = list(dict.fromkeys(each.backend.name for each in heats))
    tuned = {name: best for name in names if (best := tournament.best_in(name))}
    for best in (*tuned.values(), *rewritten):
        _with_settings(tournament, best)
    for heat in (each for each in heats if each.is_spare):
        run_heat(tournament, heat)
    for name in names:
        if name not in tuned and (late := tournament.best_in(name)):
            _with_settings(tournament, late)


def _backend(standing: Standing) -> Backend:
    return backend_of(standing.candidate.model)


def _in_each_runtime(
    tournament: Tournament, base: Standing, backends: Collection[Backend]
) -> Iterator[Standing]:
    """After the rules' rewrites. Its own comes last, as the others' times rule out many of its settings."""
    source, home = base.candidate.loaded, backend_of(tournament.job.model)
    for backend in backends:
        if backend is not home and (conversion := backend.convert_from(source.model, source.graph)):
            pool = source.pool.for_runtime(backend.name).variant(device=None, keras=None, onednn=None)
            if converted := tournament.enter(base, Variation(pool, conversion)):
                yield _with_the_rules(tournament, converted)
    if home in backends:
        if not source.runner.worker.alive:
            source.runner.restart()
        is_mended = home.export(source.graph) is not None  # the export failed
        yield base if is_mended else _with_the_rules(tournament, base)


def _with_settings(tournament: Tournament, best: Standing) -> None:
    job, backend = tournament.job, _backend(best)
    for vary in backend.settings_to_try:
        for base in _leaders(tournament, best):
            if variation := vary(job, base.candidate.loaded):
                tournament.enter(base, variation)
                tournament.drop_the_losers()
    _with_other_threads(tournament, max(_leaders(tournament, best), key=lambda each: each.ratio))


def _with_the_rules(tournament: Tournament, start: Standing) -> Standing:
    """As `fix` goes, but every rival that gains stays in the race."""
    current = start
    for rule in rules_of(tournament.job):
        if rule.suspects:  # their rewrites are XLA and frozen weights, which race as settings
            continue
        loaded = current.candidate.loaded
        rivals = rule.passes_for(loaded.graph, loaded.model.runtime)
        if rivals and tournament.has_time:
            loaded.pool.start_spares(len(rivals))
        gains = [gain for step in rivals if (gain := _try_rewrite(tournament, current, rule.name, step))]
        current = max(gains, key=lambda each: each.ratio, default=current)
    return current


def _try_rewrite(tournament: Tournament, base: Standing, rule: str, step: Pass) -> Standing | None:
    planned = base.candidate.recipe.then(step)
    if tournament.has_time_for(planned):
        with tournament.as_a_row(planned):
            policy = replace(FIX, rule=rule, accepts=TUNE_MAY_TRADE)
            trial = tournament.evaluator.try_pass(base.candidate, step, policy)
            if trial.kept and trial.speedup:
                credit(trial, step.name, trial.speedup.ratio, rule)
                return tournament.admit(trial.kept)
            tournament.note_loss(planned, trial)
    return None


def _cleaned_up(tournament: Tournament, start: Standing) -> Standing:
    """Each of the rules' steps may gain only a few percent. Together they make one row."""
    policy = replace(FIX, accepts=TUNE_MAY_TRADE)
    stages = [each for rule in rules_of(tournament.job) for each in steps_as_stages(rule, policy)]
    chain = Chain(tournament.evaluator, start.candidate, [_in_time(tournament, each) for each in stages])
    with tournament.as_a_row(start.candidate.recipe):
        result = chain.run()
        for link in chain.links:
            if link.trial.kept:
                result.gains += (Gain(link.trial.name, gain.ratio),) if (gain := link.trial.speedup) else ()
                result.outcomes += (link.outcomes[0],)
                if link.new is not result:
                    link.new.close()
            elif link.trial.status is not Status.NO_MATCH:
                tournament.note_loss(link.base.recipe.then(link.step), link.trial)
        return (result is not start.candidate and tournament.admit(result)) or start
    return start


def _in_time(tournament: Tournament, stage: Stage) -> Stage:
    def rivals(base: Candidate) -> tuple[list[Pass], Policy]:
        passes, policy = stage.rivals(base)
        return [each for each in passes if tournament.has_time_for(base.recipe.then(each))], policy

    return replace(stage, rivals=rivals)


def _leaders(tournament: Tournament, best: Standing) -> list[Standing]:
    """In the format of `best`, the fastest without XLA and with it. What `best` improved on is left out."""
    since = tournament.standings[tournament.standings.index(best) :]
    contenders = [
        each
        for each in reversed(tournament.ranked)
        if each.candidate.model.format == best.candidate.model.format
        and (each in since or each.is_compiled != best.is_compiled)
    ]
    return sorted({each.is_compiled: each for each in contenders}.values(), key=lambda each: each.is_compiled)


def _with_other_threads(tournament: Tournament, base: Standing) -> None:
    """Up from the present number, and then down, for as long as that gains."""
    loaded, usable = base.candidate.loaded, usable_cores()
    if tournament.job.options.threads or loaded.facts["device"] != "cpu":
        return
    ladder = sorted({usable, *(2**power for power in range(usable.bit_length()))})
    now = loaded.facts["threads"]
    for steps in ([n for n in ladder if n > now], [n for n in reversed(ladder) if n < now]):
        best, objection = base, ""
        for threads in steps:
            change, reach = ("threads", count(threads, "thread")), max(OUT_OF_REACH, usable / now)
            pool = loaded.pool.variant(threads=threads)
            tried = tournament.enter(best, Variation(pool, change=change, reach=reach, objection=objection))
            tournament.drop_the_losers()
            if tried and tried.ratio > best.ratio:
                best = tried
            else:
                objection = objection or f"The step to {change[1]} gained nothing."
