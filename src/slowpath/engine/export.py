"""Where a result may go, what to warn of, and writing it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from slowpath.engine import proofs
from slowpath.engine.candidate import Candidate
from slowpath.engine.evaluator import Evaluator
from slowpath.engine.policy import UNTIMED, Proof
from slowpath.formats.model import Model
from slowpath.formats.output import Destination
from slowpath.job import Job
from slowpath.measure.loaded import PerOpBenchmark
from slowpath.measure.verify.outputs import COPIED
from slowpath.passes.keras.unchanged_copy import unchanged_copy
from slowpath.results.options import PathLike


def output_for(job: Job, path: PathLike | None) -> Destination | None:
    """None for a live model, which is returned and not written."""
    job.model.require_output(path)
    return None if path is None else destination_for(job, path)


def destination_for(
    job: Job, path: PathLike, other: Model | None = None, is_folder: bool | None = None
) -> Destination:
    """By default it is a folder if the model is one."""
    sources = [model.stored_in for model in (job.model, other) if model and not model.host]
    sources += [Path(job.options.inputs)] if job.options.inputs else []
    return Destination(
        path, sources, job.options.force, job.model.path.is_dir() if is_folder is None else is_folder
    )


def note_batch_1(evaluator: Evaluator, result: Candidate) -> None:
    single = evaluator.time_at_batch_1(evaluator.original.loaded, result.loaded)
    if single and single.effect == "slower":
        evaluator.job.caveat(
            f"At batch 1 the result is {single}; --batch-size decides for the batch that you use."
        )


def finish(evaluator: Evaluator, result: Candidate, warms_up: bool = False) -> Path:
    """Says what whoever ships the result must know, and returns its files."""
    job, original, recipe = evaluator.job, evaluator.original, result.recipe
    recipe.pool.say("Writing the result")
    job.caveat(*(step.caveat for step in recipe.steps))
    job.report.tradeoffs += result.tradeoffs
    if outputs := job.report.outputs:
        job.report.outputs = proofs.labelled(outputs, result)
        job.caveat(*outputs.caveats)
    if not recipe.is_converted and original.runs and result.runs and result is not original:
        for name, why in original.loaded.reference.skipped.items():
            job.caveat(f"Signature {name} was not verified. {why} Use --signature {name} with --inputs.")
    probes = evaluator.probes(result.loaded) if warms_up and result.runs else None
    return recipe.pool.backend.finish(job, original.recipe.pool, result.model, recipe.step_names, probes)


def publish(
    evaluator: Evaluator, result: Candidate, destination: Destination | None, warms_up: bool = False
) -> None:
    job, is_unchanged = evaluator.job, result is evaluator.original
    if destination is None:
        if copy := _copy_of_original(evaluator) if is_unchanged else result:
            finish(evaluator, copy)
        return
    finished = finish(evaluator, result, warms_up)
    if is_unchanged and finished == result.model.path:
        job.caveat("The output is an unchanged copy.")
    elif is_unchanged:
        job.report.outputs = COPIED
    destination.publish(finished)
    job.report.output = destination.name


def _copy_of_original(evaluator: Evaluator) -> Candidate | None:
    """Even a copy with no edit can differ, if the model changed itself after it was made."""
    is_checkable = not isinstance(evaluator.original.subject, PerOpBenchmark)
    policy = UNTIMED if is_checkable else replace(UNTIMED, outputs=Proof.UNCHECKED)
    trial = evaluator.try_pass(evaluator.original, unchanged_copy(), policy)
    evaluator.job.caveat(
        "`model` is an unchanged copy."
        if trial.kept
        else f"`model` is None, as the model cannot be copied. {trial.reason}"
    )
    return trial.kept
