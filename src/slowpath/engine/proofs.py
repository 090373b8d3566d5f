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
from slowpath.measure.verify.outputs import EXACT, Rounding
from slowpath.measure.verify.reference import interface_mismatch, not_running, worst_of
from slowpath.passes.base import Choice, Pass
from slowpath.results.errors import CannotLoad, CannotRun, Reason, Refusal
from slowpath.results.measurements import Outputs
from slowpath.results.wording import count, listed, shape_text

NEW_STATE = "the result keeps state from one call to the next, and the original has none"


def may_retype(new: Candidate) -> bool:
    return not new.model.has_fixed_types or any(step.retypes_io for step in new.recipe.steps)


def by_interface(before: Model, after: Model, tolerance: float, may_retype: bool = False) -> Outputs:
    mismatch = interface_mismatch(before, after, may_retype)
    return Outputs(
        "different" if mismatch else "unproven", None, tolerance, mismatch or "it does not run here"
    )


def rounding_of(reference: Candidate, new: Candidate, tolerance: float, is_given: bool) -> Rounding:
    """A tolerance that `is_given` by the user is not widened."""
    steps = new.recipe.since(reference.recipe)
    if any(each.kind == "precision" for each in new.declared[len(reference.declared) :]):
        return Rounding.COARSER
    if any(step.requantizes for step in steps) and not is_given:
        return Rounding.REQUANTIZED
    if any(step.widens or step.requantizes for step in steps):
        return Rounding.OTHER
    is_narrow = reference.runs and _narrow_types(reference.loaded)
    return Rounding.COARSER if tolerance > EXACT and is_narrow else Rounding.SAME


def labelled(outputs: Outputs, new: Candidate) -> Outputs:
    """An `equal` that is lossy says so, and what changed."""
    changes = [each.message for each in new.declared if each.kind == "precision"]
    changes += [step.widens for step in new.recipe.steps if step.widens]
    changes += [each for each in new.in_isolation if each not in outputs.reason]
    if outputs.verdict != "equal" or not (changes or outputs.lossy or (outputs.error or 0) > EXACT):
        return outputs
    rounding = "" if new.in_isolation else f"that is the rounding of {new.recipe.name}"
    words = "; ".join(dict.fromkeys(changes)) or rounding
    reason = outputs.reason if words in outputs.reason else f"{outputs.reason}; {words}"
    return replace(outputs, lossy=True, reason=reason)


def of_requantized(step: Pass, choices: Sequence[Choice]) -> tuple[str, ...]:
    """What a pass that requantizes has shown of its ops, as they were chosen."""
    verdicts = [each.outputs for each in choices if each.outputs and step.requantizes]
    return (_in_isolation(verdicts).reason,) if any(each.lossy for each in verdicts) else ()


def _in_isolation(verdicts: list[Outputs]) -> Outputs:
    worst = worst_of(verdicts)
    return replace(worst, reason=f"{count(len(verdicts), 'rewritten op')} in isolation, {worst.reason}")


def completed(before: Subject, new: Candidate, choices: Sequence[Choice], outputs: Outputs) -> Outputs:
    """With the last pass's ops in isolation if the whole model proved nothing, and with its own review."""
    step = new.recipe.steps[-1]
    if outputs.verdict == "unproven" and choices:
        worst = _in_isolation([proof_in_isolation(before, each, outputs.tolerance) for each in choices])
        rest = f"; for the whole model, {outputs.reason}" if new.runs else ""
        if step.requantizes:  # whose ops' errors are in steps
            worst = replace(worst, error=outputs.error, tolerance=outputs.tolerance)
        outputs = replace(worst, reason=worst.reason + rest, top1_agreement=None, caveats=outputs.caveats)
    return (
        step.review(before, new.model, outputs)
        if step.review and isinstance(before, LoadedModel)
        else outputs
    )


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
            return not_running(error, tolerance, "load")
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


def rounding_between(first: LoadedModel, second: LoadedModel, is_given: bool) -> Rounding:
    """Two quantized models may be as far apart as the first one's own kernel sets."""
    if not is_given and all(_narrow_types(each) & {"int8", "uint8"} for each in (first, second)):
        return Rounding.REQUANTIZED
    return Rounding.OTHER if _narrow_types(first) or _narrow_types(second) else Rounding.SAME


def labelled_between(outputs: Outputs, first: LoadedModel, second: LoadedModel) -> Outputs:
    """Two models in different precisions are at best within the tolerance."""
    ours, theirs = (listed(sorted(_narrow_types(each))) or "float32" for each in (first, second))
    if outputs.verdict != "equal" or ours == theirs:
        return outputs
    return replace(
        outputs, lossy=True, reason=f"{outputs.reason}; the second uses {theirs}, the first {ours}"
    )


def _narrow_types(loaded: LoadedModel) -> set[str]:
    tensors = (each for op in loaded.graph.ops for each in (*op.inputs, *op.outputs))
    found = {each.dtype for each in tensors if each.dtype in HALF_TYPES or each.quantization}
    switched = {"TF32": loaded.pool.settings.tf32, "float16": loaded.pool.settings.amp}
    return found - {"int32", "int64"} | {name for name, is_on in switched.items() if is_on}
