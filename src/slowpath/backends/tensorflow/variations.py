"""Candidates from the switches of a runtime: XLA, frozen weights, oneDNN, XNNPACK and threads."""

from __future__ import annotations

from functools import partial

from slowpath.engine.candidate import Candidate, Recipe
from slowpath.engine.tournament.heats import Race
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.hardware.cores import affinity_cores, quota_cores
from slowpath.measure.inputs.input_shapes import has_free_size
from slowpath.passes.tensorflow.compile_signature import compile_signature
from slowpath.passes.tensorflow.freeze import freeze_weights, with_variable_weights
from slowpath.results.findings import in_words
from slowpath.rules.ops import inefficient_op

# No setting has been seen to make up for more than this, on top of what more threads can give.
OUT_OF_REACH = 4


def cross_tensorflow(race: Race) -> None:
    """The best model with XLA and the best without, each frozen, and then under other settings."""
    if (plain := _best(race, is_compiled=False)) and not race.ranked(lambda each: each.is_compiled):
        _with_xla(race, plain)
    for is_compiled in (False, True):
        if base := _best(race, is_compiled):
            _frozen(race, base)
    if base := _best(race, is_compiled=False):  # XLA has kernels of its own
        _with_onednn_flipped(race, base)
    contenders = filter(None, (_best(race, is_compiled) for is_compiled in (False, True)))
    if best := max(contenders, key=lambda each: each.ratio, default=None):
        _with_other_threads(race, best)


def cross_litert(race: Race, base: Candidate) -> None:
    if not base.whole.facts.get("lacks_xnnpack"):
        base = _faster(base, _under(race, base, base.recipe.with_switch("xnnpack", "XNNPACK", False)))
    _with_other_threads(race, base)


def _best(race: Race, is_compiled: bool) -> Candidate | None:
    """A Keras file only counts while there is no SavedModel of it."""
    in_tensorflow = race.ranked(lambda each: each.model.runtime == "tensorflow")
    graphs = [each for each in in_tensorflow if isinstance(each.model, TensorFlowModel)] or in_tensorflow
    return next((each for each in graphs if each.is_compiled == is_compiled), None)


def _is_within_reach(race: Race, base: Candidate, recipe: Recipe, reach: float = OUT_OF_REACH) -> bool:
    leader = next(iter(race.finalists), base)
    if leader.ratio <= reach * base.ratio:
        return True
    reason = f"Without this change it is {leader.ratio / base.ratio:.1f}x slower than the leader."
    race.others.append(recipe.entry("skipped", reason))
    return False


def _with_xla(race: Race, base: Candidate) -> None:
    graph, rewrite = base.whole.graph, compile_signature(base.whole.graph)
    recipe = base.recipe.then(rewrite.name, rewrite.tolerance)
    if base.model.format != "savedmodel":
        return
    # Batches come in few sizes. Lengths do not, and each new one would take a compilation.
    if has_free_size(graph) and inefficient_op.NAME not in race.job.allowed:
        reason = f"With XLA {in_words(rewrite.tradeoffs)}. Add --allow {inefficient_op.NAME} to accept that."
        race.others.append(recipe.entry("skipped", reason))
        return
    race.enter(recipe, partial(rewrite.apply, base.model, recipe.pool))
    race.drop_the_losers()


def _frozen(race: Race, base: Candidate) -> None:
    rewrite = freeze_weights(base.whole.graph)
    recipe = base.recipe.then(rewrite.name, rewrite.tolerance)
    has_variables = bool(with_variable_weights(base.whole.graph))
    if base.model.format != "savedmodel" or not has_variables or rewrite.name in base.recipe.steps:
        return
    if _is_within_reach(race, base, recipe):
        race.enter(recipe, partial(rewrite.apply, base.model, recipe.pool))
        race.drop_the_losers()


def _with_onednn_flipped(race: Race, base: Candidate) -> None:
    if base.whole.facts["device"] != "cpu" or base.recipe.pool.settings.onednn is not None:
        return
    worker = race.original.whole.runner.worker  # the one that is never closed for losing
    is_on = bool(worker.job("tensorflow.build", "uses_onednn", "asking about oneDNN"))
    recipe = base.recipe.with_switch("onednn", "oneDNN", not is_on)
    if _is_within_reach(race, base, recipe):
        _under(race, base, recipe)


def _with_other_threads(race: Race, base: Candidate) -> None:
    """Up from the present number, and then down, for as long as that gains."""
    if race.job.options.threads or base.whole.facts["device"] != "cpu":
        return
    usable = max(1, min(affinity_cores(), round(quota_cores() or affinity_cores())))
    ladder = sorted({usable, *(2**power for power in range(usable.bit_length()))})
    now = base.whole.facts["threads"]
    for steps in ([n for n in ladder if n > now], [n for n in reversed(ladder) if n < now]):
        best = base
        for threads in steps:
            recipe = base.recipe.with_threads(threads)
            if not _is_within_reach(race, best, recipe, max(OUT_OF_REACH, usable / now)):
                break
            if _faster(best, tried := _under(race, base, recipe)) is best:
                break
            assert tried is not None
            best = tried


def _under(race: Race, base: Candidate, recipe: Recipe) -> Candidate | None:
    candidate = race.enter(recipe, lambda: base.model)
    race.drop_the_losers()
    return candidate


def _faster(first: Candidate, second: Candidate | None) -> Candidate:
    return second if second and second.ratio > first.ratio else first
