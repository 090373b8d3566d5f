"""The evaluator's verdicts for where a run of both whole models is not to be had, or is not enough."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from slowpath.engine.autotune_ops import proof_in_isolation
from slowpath.engine.candidate import Candidate
from slowpath.engine.describe import describe_run
from slowpath.formats.model import Model
from slowpath.graph.view import HALF_TYPES
from slowpath.job import Job
from slowpath.measure.inputs.port_map import PortMap
from slowpath.measure.inputs.workload import Workload
from slowpath.measure.loaded import LoadedModel, Subject, load_and_call
from slowpath.measure.verify.outputs import EXACT, PRECISION_CHANGE
from slowpath.measure.verify.reference import interface_mismatch, worst_of
from slowpath.passes.base import Choice
from slowpath.results.errors import CannotLoad, CannotRun, Reason, Refusal
from slowpath.results.measurements import Outputs
from slowpath.results.wording import count, shape_text


def may_retype(new: Candidate) -> bool:
    return not new.model.has_fixed_types or any(step.retypes_io for step in new.recipe.steps)


def by_interface(before: Model, after: Model, tolerance: float, may_retype: bool = False) -> Outputs:
    mismatch = interface_mismatch(before, after, may_retype)
    return Outputs(
        "different" if mismatch else "unproven", None, tolerance, mismatch or "it does not run here"
    )


def does_not_load(error: CannotRun, tolerance: float) -> Outputs:
    return Outputs("different", None, tolerance, f"the result does not load. {error.message.rstrip('.')}")


def completed(before: Subject, new: Candidate, choices: Sequence[Choice], outputs: Outputs) -> Outputs:
    """With the last pass's ops in isolation if the whole model proved nothing, and with its own review."""
    if outputs.verdict == "unproven" and choices:
        worst = worst_of([proof_in_isolation(before, each, outputs.tolerance) for each in choices])
        rest = f"; for the whole model, {outputs.reason}" if new.runs else ""
        reason = f"{count(len(choices), 'rewritten op')} in isolation, {worst.reason}{rest}"
        outputs = replace(worst, reason=reason, top1_agreement=None)
    review = new.recipe.steps[-1].review
    return review(before, new.model, outputs) if isinstance(before, LoadedModel) else outputs


def without_original(
    job: Job, new: Candidate, tolerance: float, cause: CannotRun, is_unread: bool
) -> Outputs:
    """16-bit kernels are often what it lacks. One that `is_unread` has not even shown its inputs."""
    if is_unread:
        return Outputs("unproven", None, tolerance, f"the original was not run. {cause}".rstrip("."))
    outputs = by_interface(job.model, new.model, tolerance, may_retype(new))
    if outputs.verdict == "different" and new.model.has_fixed_types:
        return outputs
    if job.model.side_effects and not job.options.trust:
        return Outputs("unproven", None, tolerance, str(cause).rstrip("."))
    fate = "Nor does the result"
    try:
        describe_run(
            job, load_and_call(new.recipe.pool, new.model, new.model.graph_like(job.graph), job.request)
        )
        fate = "The result does run"
    except CannotLoad as error:
        if not isinstance(cause, CannotLoad):
            return does_not_load(error, tolerance)
        if not error.lacks_an_op:  # damaged files would only be passed on
            raise cause from None
    except CannotRun:
        pass
    return Outputs("unproven", None, tolerance, f"the original does not run here. {cause} {fate}")


def translated(workload: Workload, ports: PortMap) -> Workload:
    """A converter may fix a dynamic dimension, and the result would then refuse what the original takes."""
    for name, other in ports.inputs.items():
        before, after = ports.first.inputs[name].shape, ports.second.inputs[other].shape
        if before != after:
            raise Refusal(
                Reason.CHANGES_BEHAVIOUR,
                f"Converted, input {name} takes {shape_text(after)}, where it took {shape_text(before)}.",
            )
    given = [ports.for_second(replace(workload.call, feeds=each)).feeds for each in workload.given]
    return replace(workload, graph=ports.second, call=ports.for_second(workload.call), given=given)


def tolerance_between(first: LoadedModel, second: LoadedModel) -> float:
    tensors = (
        each for side in (first, second) for op in side.graph.ops for each in (*op.inputs, *op.outputs)
    )
    is_narrow = any(each.dtype in HALF_TYPES or each.quantization for each in tensors)
    return PRECISION_CHANGE if is_narrow or second.pool.settings.tf32 or second.pool.settings.amp else EXACT
