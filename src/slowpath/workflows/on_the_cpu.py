"""Verifying here a model that is meant for somewhere else."""

from __future__ import annotations

import sys

from slowpath.formats.model import Model
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel, load_and_call
from slowpath.measure.pool import WorkerPool
from slowpath.measure.runner import Runner
from slowpath.results.errors import CannotRun, Rejected
from slowpath.results.measurements import Outputs


def run_original(job: Job, pool: WorkerPool) -> LoadedModel:
    """A target's TensorFlow may be too old for the model, and then slowpath's own steps in."""
    try:
        original = load_and_call(pool, job.model, job.graph, job.request)
    except Rejected as error:
        if not job.options.target or pool.settings.interpreter == sys.executable:
            raise
        old = pool.facts["version"]
        original = load_and_call(pool.variant(interpreter=sys.executable), job.model, job.graph, job.request)
        job.caveat(
            f"TensorFlow {original.facts['version']} verified the result, as {old} cannot run the original "
            f"here: {error.cause}."
        )
    job.describe(original, mention_version=not job.options.target)
    return original


def outputs_of(original: LoadedModel, candidate: Model, tolerance: float) -> Outputs:
    """Nothing is timed, so the candidate shares the original's process."""
    reference = original.reference
    original.pool.say("Verifying the outputs")
    try:
        runner = Runner(original.pool, candidate, shared=original.runner.worker)
    except Rejected as error:
        return does_not_load(error, tolerance)
    try:
        return reference.check(runner, tolerance)
    finally:
        runner.close()


def does_not_load(error: CannotRun, tolerance: float) -> Outputs:
    return Outputs("different", None, tolerance, f"the result does not load. {error.message.rstrip('.')}")
