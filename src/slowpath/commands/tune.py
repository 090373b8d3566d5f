"""`tune`: race rewrites, settings and runtimes, and write the fastest that gives the same outputs."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from slowpath.backends.tensorflow import variations
from slowpath.commands.intake import is_path, taken_in
from slowpath.engine.candidate import Candidate
from slowpath.engine.export import note_batch_1, note_unverified_signatures
from slowpath.engine.tournament.final import find_winner
from slowpath.engine.tournament.folder import destination_for, files_of, write_folder
from slowpath.engine.tournament.heats import OUT_OF_TIME, Race
from slowpath.engine.tournament.search import streamlined, with_the_rules
from slowpath.engine.warm_up import COPIED
from slowpath.formats.model import Model
from slowpath.formats.output import Destination
from slowpath.job import SERVING_CAVEAT, Job
from slowpath.measure.inputs.input_shapes import has_free_batch
from slowpath.measure.loaded import LoadedModel, open_subject
from slowpath.measure.pool import WorkerPool
from slowpath.measure.timing.clock import full_budget
from slowpath.passes.cleanups import UNFIT_TO_QUANTIZE
from slowpath.passes.tensorflow import freeze
from slowpath.results.errors import CannotRun, SlowpathError
from slowpath.results.options import Options, PathLike
from slowpath.results.report import Report
from slowpath.results.tuning import Entry, Tuning
from slowpath.results.wording import listed
from slowpath.rules.ops import debug_ops
from slowpath.workflows.tuning import converting

DEFAULT_BUDGET = 100.0
RUNTIMES = ("tensorflow", "litert")
ONE_STEP = 0.25  # of the budget: what each measurement sizes its effort by
PLACES = {"winner": 0, "finalist": 1, "dropped": 2, "failed": 3, "skipped": 4}


def tune(model: PathLike, output: PathLike, *, runtime: str | None = None, **options: Any) -> Report:
    """Write the fastest verified way to run a model to the folder `output`, with its settings and a loader.

    `runtime` is "tensorflow" or "litert", to allow only that one. The ranking is the report's `tuning`.
    `options` are the fields of `slowpath.Options`. Raises `SlowpathError` if the job cannot be done.
    """
    given = Options(**{"budget": DEFAULT_BUDGET, **options})
    _refuse_what_it_cannot_do(model, runtime, given)
    with taken_in([model], None, None, given) as ([subject], settled):
        job = Job("tune", subject, settled)
        if runtime == "tensorflow" and job.model.runtime == "litert":
            raise SlowpathError(
                "A .tflite file cannot be turned back into a SavedModel.",
                "Leave out --runtime, or give the model that it was converted from.",
            )
        destination = destination_for(job, output)
        with job.pool() as whole_pool:
            pool = replace(whole_pool, options=replace(settled, budget=settled.budget * ONE_STEP))
            _tune(job, pool, runtime, destination)
        return job.report


def _refuse_what_it_cannot_do(model: Any, runtime: str | None, options: Options) -> None:
    if not is_path(model):
        raise SlowpathError(
            "`tune` races files in processes of their own.", "Save the model, and give its path."
        )
    if runtime not in (None, *RUNTIMES):
        raise SlowpathError(f"There is no runtime called {runtime!r}.", "Use tensorflow or litert.")
    if options.train or options.target:
        raise SlowpathError("`tune` times calls on this machine.", "For `train` or `target`, use `fix`.")


def _tune(job: Job, pool: WorkerPool, runtime: str | None, destination: Destination) -> None:
    def may_win(model: Model) -> bool:
        return runtime is None or (model.runtime == runtime and not model.keras)

    pool.start_spares(2)
    original = open_subject(pool, job.model, job.graph, job.request)
    job.describe(original)
    if not isinstance(original, LoadedModel):
        raise CannotRun(
            f"The model cannot run here, so there is nothing to race: {original.cause}.",
            "`slowpath fix` can rewrite its heavy ops without running it.",
        )
    job.report.time = original.timing
    race = Race(job, original, job.options.budget, may_win)
    _run_the_heats(race, runtime)
    if profile := original.profile:  # after the heats, as a small budget is better spent on them
        job.report.ops, job.report.environment.ceilings = list(profile.ops), profile.ceilings
    effort = full_budget(original.runner)
    winner = find_winner(race, replace(effort, seconds=3 * effort.seconds, at_most=2 * effort.at_most))
    if winner is None:
        job.report.tuning = Tuning(_ranking(race), (), "")
        reason = next((each.reason for each in _ranking(race) if each.status == "failed"), "")
        raise CannotRun(f"No candidate for --runtime {runtime} held up. {reason}", "Leave out --runtime.")
    _ship(race, winner, destination)


def _run_the_heats(race: Race, runtime: str | None) -> None:
    """LiteRT goes before TensorFlow's settings: its workers start at once, and its times rule many out."""
    base = race.original
    if base.model.keras:
        base = with_the_rules(race, base)
        base = converting.as_saved_model(race, base) or base
    if base.model.runtime == "litert":
        _race_in_litert(race, base)
        return
    if runtime != "tensorflow" and (converted := converting.as_litert(race, base)):
        _race_in_litert(race, converted)
    if runtime != "litert":
        if not base.model.keras:
            base = _revived(race, base)
            streamlined(race, with_the_rules(race, base))
        race.drop_the_losers()
        variations.cross_tensorflow(race)


def _revived(race: Race, base: Candidate) -> Candidate:
    if not base.whole.runner.worker.alive:
        base.whole.runner.restart()
    return base


def _race_in_litert(race: Race, base: Candidate) -> None:
    mended = with_the_rules(race, base)
    best = streamlined(race, mended)
    options = race.job.options
    if options.tolerance is not None and options.inputs is not None:
        source = best if UNFIT_TO_QUANTIZE.isdisjoint(best.recipe.steps) else mended
        best = max([best, *converting.as_quantized(race, source)], key=lambda each: each.ratio)
    elif options.tolerance is not None:
        race.job.caveat("Quantized candidates need real data as well as --tolerance: add --inputs.")
    variations.cross_litert(race, best)


def _ranking(race: Race) -> tuple[Entry, ...]:
    """A row's time is the original's over its own ratio, so the machine's drift between heats cancels."""
    confirmed = race.job.report.speedup
    ms = confirmed.before_ms if confirmed else race.original.whole.steady.ms
    entries = [*(each.entry(ms) for each in race.candidates), *race.others]
    return tuple(sorted(entries, key=lambda each: (PLACES[each.status], each.ms is None, each.ms)))


def _ship(race: Race, winner: Candidate, destination: Destination) -> None:
    job, report, original = race.job, race.job.report, race.original.whole
    winner.status, winner.reason = "winner", ""
    report.speedup, report.outputs, report.rewrites = (
        winner.speedup,
        winner.outputs,
        [*winner.recipe.outcomes],
    )
    _add_caveats(race, winner)
    is_rewritten = winner.model.path != job.model.path and winner.model.format == job.model.format
    if is_rewritten and not job.model.renew_fingerprint(winner.model.path, original.pool.any_worker):
        job.caveat("fingerprint.pb was left out: it named the original, and this TensorFlow cannot renew it.")
    original.pool.say("Writing the result")
    ranking, folder = _ranking(race), original.pool.new_path("tuned")
    files = files_of(job, winner.whole)
    if files == job.model.path:
        report.outputs = report.outputs or COPIED
    loader = write_folder(job, winner, files, ranking[0].settings, folder)
    destination.publish(folder)
    report.output = destination.name
    report.tuning = Tuning(ranking, tuple(sorted(item.name for item in folder.iterdir())), loader)


def _add_caveats(race: Race, winner: Candidate) -> None:
    job, original = race.job, race.original.whole
    if any(each.reason == OUT_OF_TIME for each in race.others):
        job.caveat("Some candidates were not tried; a larger --budget lets them in.")
    if winner is race.original:
        job.caveat("Nothing was shown to be faster, so the model is the original.")
        return
    if winner.is_compiled and not winner.model.keras:
        job.caveat(SERVING_CAVEAT)
    if winner.is_compiled and has_free_batch(winner.whole.graph):
        job.caveat("XLA compiles it again for each new batch size.")
    if converting.INT8 in winner.recipe.steps:
        job.caveat("Int8 clips values outside the ranges that --inputs showed, so give data like the real.")
    if freeze.NAME in winner.recipe.steps:
        job.caveat(freeze.CAVEAT)
    if winner.model.runtime != job.model.runtime and debug_ops.propose(original.graph, job.model.runtime):
        job.caveat("The original's assertions and other debug ops may not survive conversion to LiteRT.")
    if not winner.recipe.is_converted:
        note_unverified_signatures(job, original.reference)
    elif others := [name for name in job.model.signatures if name != job.graph.signature]:
        job.caveat(
            f"The result has only signature {job.graph.signature}, not {listed(others)}. "
            "--runtime tensorflow keeps them all."
        )
    note_batch_1(job, original, winner.whole)
