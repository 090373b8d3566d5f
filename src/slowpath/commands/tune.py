"""`tune`: race rewrites, settings and runtimes, and write the fastest that gives the same outputs."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from slowpath.backends.registry import BACKENDS, backend_of
from slowpath.commands.intake import is_path, taken_in
from slowpath.diagnose.running import running
from slowpath.engine.evaluator import Evaluator
from slowpath.engine.export import finish, note_batch_1
from slowpath.engine.tournament.final import find_winner
from slowpath.engine.tournament.folder import folder_for, write_folder
from slowpath.engine.tournament.heats import Standing, Tournament
from slowpath.engine.tournament.left_behind import carry_over, file_tradeoffs
from slowpath.engine.tournament.search import run_the_heats
from slowpath.formats.model import Model
from slowpath.formats.output import Destination
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.timing.clock import full_budget
from slowpath.measure.verify.outputs import COPIED
from slowpath.results.errors import CannotRun, SlowpathError
from slowpath.results.options import Options, PathLike
from slowpath.results.report import Report
from slowpath.results.tuning import Tuning

DEFAULT_BUDGET = 100.0
ONE_STEP = 0.25  # of the budget: what each measurement sizes its effort by


def tune(model: PathLike, output: PathLike, *, runtime: str | None = None, **options: Any) -> Report:
    """Write the fastest verified way to run a model to the folder `output`, with its settings and a loader.

    `runtime` is "tensorflow" or "litert", to allow only that one. The ranking is the report's `tuning`.
    `options` are the fields of `slowpath.Options`. Raises `SlowpathError` if the job cannot be done.
    """
    given = Options(**{"budget": DEFAULT_BUDGET, **options})
    _refuse_what_it_cannot_do(model, runtime, given)
    with taken_in([model], None, None, given) as ([subject], settled):
        job = Job.start("tune", subject, settled)
        home, wanted = backend_of(job.model), BACKENDS[runtime or job.model.runtime]
        if wanted is not home and not wanted.convert_from(job.model, job.graph):
            raise SlowpathError(
                f"{home.takes.capitalize()} cannot be turned back into {wanted.takes}.",
                "Leave out --runtime, or give the model that it was converted from.",
            )
        destination = folder_for(job, output)
        with running(job) as opened:
            pool = replace(opened.pool, options=replace(settled, budget=settled.budget * ONE_STEP))
            _tune(Evaluator(opened.job, pool), runtime, destination)
        return job.report


def _refuse_what_it_cannot_do(model: Any, runtime: str | None, options: Options) -> None:
    if not is_path(model):
        raise SlowpathError(
            "`tune` races files in processes of their own.", "Save the model, and give its path."
        )
    if runtime not in (None, *BACKENDS):
        raise SlowpathError(f"There is no runtime called {runtime!r}.", f"Use {' or '.join(BACKENDS)}.")
    if options.train or options.target:
        raise SlowpathError("`tune` times calls on this machine.", "For `train` or `target`, use `fix`.")


def _tune(evaluator: Evaluator, runtime: str | None, destination: Destination) -> None:
    def may_win(model: Model) -> bool:
        return runtime is None or (model.runtime == runtime and not backend_of(model).export(model.graph()))

    evaluator.pool.start_spares(2)
    original, report = evaluator.load_original(or_its_ops=True), evaluator.job.report
    if not isinstance(original, LoadedModel):
        raise CannotRun(
            f"The model cannot run here, so there is nothing to race: {original.cause}.",
            "`slowpath fix` can rewrite its heavy ops without running it.",
        )
    report.time = original.timing
    tournament = Tournament(evaluator, may_win)
    run_the_heats(tournament, runtime)
    if profile := original.profile:  # after the heats, as a small budget is better spent on them
        report.ops, report.environment.ceilings = list(profile.ops), profile.roofline
    budget = full_budget(original.runner)
    winner = find_winner(tournament, replace(budget, seconds=3 * budget.seconds, at_most=2 * budget.at_most))
    if winner is None:
        report.tuning = Tuning(tournament.ranking, (), "")
        reason = next((each.reason for each in tournament.ranking if each.status == "failed"), "")
        raise CannotRun(f"No candidate for --runtime {runtime} held up. {reason}", "Leave out --runtime.")
    _ship(tournament, winner, destination)


def _ship(tournament: Tournament, winner: Standing, destination: Destination) -> None:
    evaluator, job, result = tournament.evaluator, tournament.job, winner.candidate
    report = job.report
    winner.place, winner.reason = "winner", ""
    report.speedup, report.outputs, report.rewrites = winner.speedup, winner.outputs, [*result.outcomes]
    if tournament.ran_out_of_time:
        job.caveat("Some candidates were not tried; a larger --budget lets them in.")
    if winner is tournament.original:
        job.caveat("Nothing was shown to be faster, so the model is the original.")
    else:
        note_batch_1(evaluator, result)
    ranking, folder = tournament.ranking, evaluator.pool.new_path("tuned")
    loadable = backend_of(result.model).loadable(job, result.loaded)
    files = finish(evaluator, result, warms_up=not loadable)
    if winner is tournament.original and not loadable:
        report.outputs = COPIED
    report.tradeoffs += file_tradeoffs(job, result, loadable or files)
    shapes = evaluator.shapes_taken_by(result)
    loader = write_folder(job, result, loadable or files, ranking[0].settings, folder, shapes)
    carry_over(job, result, folder)
    destination.publish(folder)
    report.output = destination.name
    gains = tuple(sorted(result.gains, key=lambda each: -each.ratio))
    report.tuning = Tuning(ranking, tuple(sorted(item.name for item in folder.iterdir())), loader, gains)
