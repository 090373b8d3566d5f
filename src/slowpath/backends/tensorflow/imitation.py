"""A model that rounds on this CPU as it would with tf32 or amp on a target."""

from __future__ import annotations

from dataclasses import replace

from slowpath.backends.plans import Imitation
from slowpath.formats.keras.model import KerasModel
from slowpath.job import Job
from slowpath.measure.pool import WorkerPool
from slowpath.passes.base import PassContext
from slowpath.passes.convert import to_saved_model
from slowpath.passes.precision.mixed_precision import can_narrow
from slowpath.passes.precision.narrow import to_16_bits
from slowpath.passes.precision.tf32_rounding import with_tf32_rounding
from slowpath.results.prediction import Prediction
from slowpath.results.wording import count


def imitation(job: Job, switch: str, prediction: Prediction) -> Imitation:
    by_name, amp = job.graph.by_name, prediction.amp
    if switch == "tf32":
        ops = [by_name[op.name] for op in prediction.ops if op.tf32_applies and can_narrow(by_name[op.name])]
        how = f"the operands of {count(len(ops), 'op')} rounded to 10 mantissa bits"
        return Imitation(job, with_tf32_rounding(ops), how)
    assert amp is not None
    ops = [op for op in map(by_name.__getitem__, amp.converted) if op.is_heavy and can_narrow(op)]
    how = f"the {count(len(ops), 'heavy op')} that the pass converts in {amp.dtype}"
    return Imitation(job, to_16_bits(ops, amp.dtype), how)


def as_saved_model(job: Job, pool: WorkerPool) -> Job:
    """A Keras model's trace cannot be edited, and its export can."""
    assert isinstance(job.model, KerasModel)
    saved = to_saved_model().require(job.model.used(is_training=False), PassContext(pool)).model
    request = job.request
    if job.model.use.is_training:
        shapes = {name: each.fixed_shape or () for name, each in job.graph.inputs.items()}
        request = request if request.samples else replace(request, shapes=shapes)
        job.caveat("The outputs compared are those of a call, and not the gradients of a training step.")
    return replace(job, model=saved, graph=saved.graph(), request=request)
