"""What every prediction for a target starts from."""

from __future__ import annotations

from slowpath.graph.shapes import DEFAULT_BATCH, DEFAULT_SIZE, Sizes, fill_dynamic
from slowpath.job import Job
from slowpath.measure.inputs import input_shapes
from slowpath.measure.pool import WorkerPool
from slowpath.results.prediction import Target
from slowpath.results.wording import release_of


def shapes_to_predict(job: Job) -> dict[str, Sizes]:
    """Those asked for, with the usual sizes for dynamic dimensions. An input of unknown rank is left out."""
    graph, request = job.graph, job.request
    given = request.given_shapes
    batch, size = input_shapes.dynamic_sizes_in(graph, given)
    shapes = dict(given)
    for name, tensor in graph.inputs.items():
        if name not in given and tensor.shape is not None:
            shapes[name] = tensor.stored_shape or fill_dynamic(
                tensor.shape, batch or DEFAULT_BATCH, size or DEFAULT_SIZE
            )
    job.report.environment.shapes |= {name: list(shape) for name, shape in shapes.items()}
    return shapes


def describe_stack(job: Job, pool: WorkerPool, target: Target) -> None:
    """The TensorFlow whose pass and kernels stand for the target's."""
    environment, facts, saved_by = job.report.environment, pool.facts, job.model.saved_by
    environment.runtime, environment.runtime_version = facts["runtime"], facts["version"]
    environment.python, environment.interpreter = facts["python"], pool.settings.interpreter
    release = release_of(facts["version"])
    if target.tensorflow and release_of(target.tensorflow) != release:
        job.caveat(
            f"The host has TensorFlow {target.tensorflow}; for its kernels, give --python that release."
        )
    elif saved_by and release_of(saved_by) > release:
        job.caveat(f"TensorFlow {saved_by} saved this model, so {facts['version']} may be unable to load it.")
    elif saved_by and release_of(saved_by) < release and not (job.options.python or target.tensorflow):
        job.caveat(f"TensorFlow {saved_by} saved this model; --python predicts for the release that you use.")
