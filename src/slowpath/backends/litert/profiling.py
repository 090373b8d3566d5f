"""Times by op from LiteRT's profiler, and the ops that XNNPACK took."""

from __future__ import annotations

from slowpath.formats.litert.model import LiteRTModel
from slowpath.graph.shapes import Shapes, Sizes
from slowpath.graph.view import Graph, Op, Tensor
from slowpath.measure.pool import WorkerPool
from slowpath.measure.profile.op_benchmark import benchmark_ops
from slowpath.measure.profile.per_op import TOO_SHORT_TO_PROFILE_MS, Trace, calls_to_trace, costliest_first
from slowpath.measure.runner import Call, Runner
from slowpath.results.errors import CannotRun, Refusal, Rejected
from slowpath.results.measurements import KernelSet
from slowpath.traces import litert
from slowpath.traces.events import Spent
from slowpath.worker.protocol import save_arrays


def observed_shapes(runner: Runner, graph: Graph) -> dict[Tensor, Sizes]:
    seen = runner.shapes()
    outputs = {"{}:{}".format(*tensor.ref): tensor for op in graph.ops for tensor in op.outputs}
    return {outputs[key]: tuple(seen[key]) for key in outputs.keys() & seen.keys()}


def delegated_partitions(runner: Runner, graph: Graph) -> list[list[Op]] | None:
    """None when the runtime does not say, as for any signature but the first."""
    if not graph.ops or graph.ops[0].ref[0] != 0:
        return None
    try:
        partitions = runner.partitions()
    except Rejected:
        return None
    return None if partitions is None else litert.partition_members(graph, partitions)


def kernel_set(runner: Runner) -> KernelSet | None:
    partitions = runner.partitions()
    return None if partitions is None else "xnnpack" if partitions else "builtin"


def trace(runner: Runner, graph: Graph, call: Call, shapes: Shapes, call_ms: float) -> Trace | None:
    if runner.pool.settings.device == "gpu":
        return None  # the accelerator is one op to the profiler
    pool, model, partitions = runner.pool, runner.model, delegated_partitions(runner, graph)
    assert isinstance(model, LiteRTModel)
    rows = _profiled(pool, model, graph, call, shapes, calls_to_trace(call_ms), partitions or [])
    if rows is not None:  # its events cover the call, unless the ops are too short for their clock
        return Trace(rows, "profiler", call_ms if call_ms < TOO_SHORT_TO_PROFILE_MS else None)
    inside = {op for members in partitions or [graph.ops] for op in members}
    ops = [op for op in graph.ops if op.is_heavy or op not in inside]
    return Trace(benchmark_ops(pool, model, costliest_first(ops, shapes), shapes), "cut-out", call_ms)


def _profiled(
    pool: WorkerPool,
    model: LiteRTModel,
    graph: Graph,
    call: Call,
    shapes: Shapes,
    calls: int,
    partitions: list[list[Op]],
) -> list[Spent] | None:
    worker = pool.take_worker()
    path = pool.new_path("profiled.tflite")
    inputs = pool.new_path("inputs.npz")
    try:
        order = model.write_for_profiler(graph, shapes, path)
        save_arrays(str(inputs), {name: call.feeds[name] for name in order})
        events = worker.task("profile", "profiling", path=str(path), inputs=str(inputs), calls=calls)
        if pool.settings.xnnpack is False and any(event[0] for event in events[0]):
            return None  # this release's profiler cannot turn XNNPACK off
        return litert.read_events(graph, events, partitions)
    except (CannotRun, Refusal):
        return None
    finally:
        worker.close()
