"""What the switches of all runtimes are built from."""

from __future__ import annotations

from slowpath.backends.plans import Variation
from slowpath.graph.cost import share_of_flops
from slowpath.graph.view import Graph, Op
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.pool import WorkerPool
from slowpath.results.errors import FIXED_AT_START, SlowpathError
from slowpath.results.measurements import Engaged, engaged_by_share
from slowpath.results.wording import count, percent

Sides = tuple[Variation, Variation]


def by_setting(name: str, job: Job, pool: WorkerPool) -> Sides:
    if job.model.host:
        raise SlowpathError(f"The switch {name} does not apply to a live model.", FIXED_AT_START)
    return Variation(pool.variant(**{name: False})), Variation(pool.variant(**{name: True}))


def engaged_by_kernels(kernel_set: str, on: LoadedModel) -> tuple[Engaged, str]:
    return on.profile.engagement(kernel_set) if on.profile else ("unknown", "no trace was taken")


def engaged_by_flops(ops: list[Op], what: str, on: LoadedModel) -> tuple[Engaged, str]:
    heavy = on.graph.heavy_ops
    share = share_of_flops(ops, heavy, on.shapes)
    reason = f"the graph that ran has {count(len(ops), 'op')} {what}"
    if share is None:
        return ("no" if not ops else "yes" if set(heavy) <= set(ops) else "partly"), reason
    return ("no" if not ops else engaged_by_share(share)), f"{reason}, with {percent(share)} of the FLOPs"


def quantized_ops(graph: Graph) -> list[Op]:
    return [op for op in graph.ops if any(each.quantization and each.is_constant for each in op.inputs)]


def quantization_engaged(on: LoadedModel) -> tuple[Engaged, str]:
    return engaged_by_flops(quantized_ops(on.graph), "with quantized weights", on)
