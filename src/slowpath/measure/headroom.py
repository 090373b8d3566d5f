"""Whether a workload is so small that the runtime's fixed cost of a call hides any switch."""

from __future__ import annotations

import math

from slowpath.graph.cost import cost_of
from slowpath.measure.inputs import input_shapes
from slowpath.measure.loaded import LoadedModel
from slowpath.results.wording import milliseconds

# Work shows once it outweighs the rest of the call by this much.
MARGIN = 4
# For a model with no convolution or matrix product, which has no measured roofline.
BYTES_A_MILLISECOND = 1e7


def too_small(loaded: LoadedModel) -> str | None:
    """A sentence that says so, and names a size that would do."""
    call_ms, profile = loaded.steady.ms, loaded.profile
    if profile is None or call_ms > loaded.pool.backend.speeds.short_call_ms:
        return None
    if loaded.facts["device"] == "gpu":
        is_idle = sum(op.share for op in profile.ops) < 1 / MARGIN
        return (
            "The workload is too small to show what a switch does: the GPU is mostly idle."
            if is_idle
            else None
        )
    work_ms = sum(array.nbytes for array in loaded.workload.call.feeds.values()) / BYTES_A_MILLISECOND
    costs = [cost_of(op, loaded.shapes) for op in loaded.graph.heavy_ops]
    if not all(costs):
        return None  # the work is unknown
    if profile.roofline:
        work_ms += sum(cost.flops for cost in costs if cost) / profile.roofline.gflops / 1e6
    if not work_ms or (sum(op.share for op in profile.ops) > 0.5 and work_ms > call_ms / 10):
        return None
    factor = 2 ** math.ceil(math.log2(max(2, MARGIN * call_ms / work_ms)))
    batch = loaded.workload.dynamic_batch
    size = f"a model or input with {factor:,} times the work"
    if batch:
        shapes = input_shapes.resized(loaded.graph, loaded.workload.shapes, batch * factor)
        grown = {name: sizes for name, sizes in shapes.items() if sizes != loaded.workload.shapes[name]}
        size = " ".join(f"--shape {name}={','.join(map(str, sizes))}" for name, sizes in grown.items())
    return (
        f"The workload is too small to show what a switch does: of {milliseconds(call_ms)} ms of latency, "
        f"most is the runtime's fixed cost. By its FLOPs and bytes, {size} would be enough."
    )
