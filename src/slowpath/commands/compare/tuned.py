"""A folder that `tune` wrote runs as its load.py would. The user's flags come first."""

from __future__ import annotations

from dataclasses import replace

from slowpath.formats.tuned import Tuned
from slowpath.job import Job
from slowpath.measure.inputs.dataset import fits
from slowpath.measure.pool import WorkerPool
from slowpath.results.options import Options


def as_tuned(pool: WorkerPool, folder: Tuned) -> WorkerPool:
    settings = folder.settings
    return pool.variant(
        threads=pool.options.threads or settings.threads,
        device=pool.options.device or settings.device,
        onednn=settings.onednn,
        xnnpack=settings.xnnpack,
        environment=tuple(settings.variables.items()),
    )


def at_the_tuned_call(job: Job, folder: Tuned) -> Options:
    """With the signature and the shapes that it was tuned for, where the first model has them."""
    options = job.options
    if options.signature is None and folder.signature in job.model.signatures:
        options = replace(options, signature=folder.signature)
    inputs = job.model.graph(options.signature).inputs
    is_taken = folder.shapes.keys() == inputs.keys() and all(
        all(sizes) and fits(sizes, inputs[name].shape) for name, sizes in folder.shapes.items()
    )
    is_open = options.shape is None and options.inputs is None
    return replace(options, shape=folder.shapes) if is_taken and is_open else options
