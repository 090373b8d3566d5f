"""Where a call's time goes: by the runtime's profiler where it works, and by ops cut out alone where not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from slowpath.formats.litert.model import LiteRTModel
from slowpath.graph.cost import cost_of
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Graph, Op
from slowpath.measure.pool import WorkerPool
from slowpath.measure.profile.op_benchmark import benchmark_ops
from slowpath.measure.profile.roofline import measure_roofline
from slowpath.measure.profile.traffic import bytes_moved
from slowpath.measure.runner import Call, Runner
from slowpath.results.errors import CannotRun, Refusal, Rejected
from slowpath.results.logs import LoggedRun
from slowpath.results.measurements import Ceilings, OpTime, Profile
from slowpath.traces import gpu, litert, tensorflow
from slowpath.traces.capture import kernels_in
from slowpath.traces.events import Spent
from slowpath.traces.xplane import OpEvent, launches_in, op_events, parse_xplane
from slowpath.worker.protocol import save_arrays

Method = Literal["profiler", "cut-out"]
TRACE_MS, SHORT_CALL_MS, CHEAP_CALL_MS = 400, 0.1, 1.0


def observe_shapes(runner: Runner, graph: Graph, call: Call, also: Sequence[Op] = ()) -> Shapes:
    """The file's own shapes, and a run's where the file leaves open those of a heavy op or of `also`."""
    shapes = Shapes({graph.inputs[name]: array.shape for name, array in call.feeds.items()})
    ops = graph.ops if runner.model.runtime == "litert" else [*graph.heavy_ops, *also]
    if all(shapes.of(tensor) is not None for op in ops for tensor in (*op.inputs, *op.outputs)):
        return shapes
    runner.select(call)
    try:
        seen = runner.shapes()
    except Rejected:
        return shapes
    if runner.model.runtime == "tensorflow":
        return Shapes({**tensorflow.observed_shapes(graph, seen), **shapes.observed})
    outputs = {"{}:{}".format(*tensor.ref): tensor for op in ops for tensor in op.outputs}
    return Shapes(
        {**{outputs[key]: tuple(seen[key]) for key in outputs.keys() & seen.keys()}, **shapes.observed}
    )


def delegated_partitions(runner: Runner, graph: Graph) -> list[list[Op]] | None:
    """None when the runtime does not say, as for any signature but the first."""
    if runner.model.runtime != "litert" or not graph.ops or graph.ops[0].ref[0] != 0:
        return None
    try:
        partitions = runner.partitions()
    except Rejected:
        return None
    return None if partitions is None else litert.partition_members(graph, partitions)


@dataclass(frozen=True)
class Trace:
    """`call_ms` is the time that the rows are shares of, or None if they cover the whole call."""

    rows: list[Spent]
    method: Method
    call_ms: float | None = None
    ran_xla: bool = False
    kernels: LoggedRun | None = None  # on a GPU


def trace_call(runner: Runner, graph: Graph, call: Call, shapes: Shapes, call_ms: float) -> Trace | None:
    """None on a GPU whose kernels cannot be seen: ops cut out alone would mostly time their copies."""
    runner.select(call)
    calls = int(np.clip(TRACE_MS / call_ms, 1, 15))
    if runner.worker.facts["device"] == "gpu":
        return _trace_gpu(runner, graph, calls, call_ms)
    pool, model, unseen = runner.pool, runner.model, graph.heavy_ops
    if isinstance(model, LiteRTModel):
        partitions = delegated_partitions(runner, graph)
        rows = _trace_litert(pool, model, graph, call, shapes, calls, partitions or [])
        if rows is not None:  # LiteRT's events cover the call, unless its ops are too short for their clock
            return Trace(rows, "profiler", call_ms if call_ms < SHORT_CALL_MS else None)
        inside = {op for members in partitions or [graph.ops] for op in members}
        trace, unseen = None, unseen + [op for op in graph.ops if op not in inside and not op.is_heavy]
    elif trace := _trace_tensorflow(runner, graph, call, calls, call_ms):
        is_opaque = trace.ran_xla and not any(row.backend == "xla" for row in trace.rows)
        seen = {row.op for row in trace.rows}
        unseen = [
            op for op in unseen if is_opaque and op not in seen and (op.compiled_in or pool.settings.auto_jit)
        ]
        pool = pool.variant(xla=True, auto_jit=False)
        if not unseen:
            return trace
    rows = benchmark_ops(pool, model, costliest_first(unseen, shapes), shapes)
    return Trace([*(trace.rows if trace else []), *rows], "cut-out", call_ms, bool(trace and trace.ran_xla))


def costliest_first(ops: list[Op], shapes: Shapes) -> list[Op]:
    return sorted(ops, key=lambda op: -cost.flops if (cost := cost_of(op, shapes)) else 0)


def _trace_tensorflow(runner: Runner, graph: Graph, call: Call, calls: int, call_ms: float) -> Trace | None:
    try:
        events, traced_ms = _tensorflow_events(runner, calls)
        rows = tensorflow.attribute_events(graph, events, calls)
        ran_xla = tensorflow.ran_xla(graph, events, rows)
        if not ran_xla and call_ms < CHEAP_CALL_MS and sum(row.ms for row in rows) < call_ms / 2:
            # TensorFlow stops tracing an op once it has learned that the op is cheap. A new instance has not.
            runner.load()
            runner.select(call)
            events, traced_ms = _tensorflow_events(runner, calls)
            rows = tensorflow.attribute_events(graph, events, calls)
    except Rejected:
        return None
    # Tracing adds time between ops, so a traced call counts only if it was the quicker one.
    return Trace(rows, "profiler", min(call_ms, traced_ms or call_ms), ran_xla)


def _trace_gpu(runner: Runner, graph: Graph, calls: int, call_ms: float) -> Trace | None:
    try:
        trace = runner.trace(calls)
    except Rejected:
        return None
    space = parse_xplane(Path(trace["xplane"]).read_bytes() if "xplane" in trace else b"")
    if not (kernels := kernels_in(space)):
        return None
    launches = launches_in(space)
    rows = gpu.attribute_launches(graph, launches, op_events(space), calls)
    return Trace(rows, "profiler", call_ms, any(each.under_xla for each in launches), kernels)


def _tensorflow_events(runner: Runner, calls: int) -> tuple[list[OpEvent], float | None]:
    trace = runner.trace(calls)
    if "xplane" in trace:
        return op_events(parse_xplane(Path(trace["xplane"]).read_bytes())), trace["ms"]
    return tensorflow.step_stats_events(trace["step_stats"]), None


def _trace_litert(
    pool: WorkerPool,
    model: LiteRTModel,
    graph: Graph,
    call: Call,
    shapes: Shapes,
    calls: int,
    partitions: list[list[Op]],
) -> list[Spent] | None:
    worker, path, inputs = (
        pool.take_worker(),
        pool.new_path("profiled.tflite"),
        pool.new_path("inputs.npz"),
    )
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


def build_profile(pool: WorkerPool, trace: Trace, shapes: Shapes, threads: int) -> Profile:
    heavy = [row.op for row in trace.rows if row.op and cost_of(row.op, shapes)]
    is_on_cpu = pool.facts["device"] == "cpu"  # the ceilings are the processor's
    has_work = heavy or any(row.ms >= SHORT_CALL_MS for row in trace.rows)
    ceilings = measure_roofline(pool, threads, any(map(_is_int8, heavy))) if has_work and is_on_cpu else None
    # Ops on parallel threads can add up to more than the call, and the runtime's own overhead is in no op.
    whole = max(sum(row.ms for row in trace.rows), trace.call_ms or 0.0, 1e-9)
    rows = [_rated(row, whole, shapes, ceilings) for row in sorted(trace.rows, key=lambda row: -row.ms)]
    return Profile(tuple(rows), trace.method, ceilings, trace.ran_xla)


def _rated(row: Spent, whole_ms: float, shapes: Shapes, ceilings: Ceilings | None) -> OpTime:
    plain = OpTime(row.name, row.type, row.ms, row.ms / whole_ms, backend=row.backend, runs=row.runs)
    if not (row.op and ceilings and row.ms > 0):
        return plain
    if not (cost := cost_of(row.op, shapes)):
        # Under XLA a row is a whole fusion, named after one op in it.
        moved = None if row.op.is_heavy or row.backend == "xla" else bytes_moved(row.op, shapes)
        if not moved:
            return plain
        rate = moved * row.runs / row.ms / 1e6
        of_ceiling = min(1.0, rate / ceilings.gbytes_per_second)
        return replace(plain, gbytes_per_second=rate, of_ceiling=of_ceiling, bound="memory")
    runs = (
        1 if row.backend == "xla" and not row.op.attributes.get("in_loop") else row.runs
    )  # XLA splits an op
    gflops, gbytes = (amount * runs / row.ms / 1e6 for amount in (cost.flops, cost.bytes))
    peak = ceilings.int8_gops if _is_int8(row.op) and ceilings.int8_gops else ceilings.gflops
    arithmetic, memory = gflops / peak, gbytes / ceilings.gbytes_per_second
    return replace(
        plain,
        gflops=gflops,
        gbytes_per_second=gbytes,
        of_ceiling=min(1.0, max(arithmetic, memory)),  # data that stays in cache can beat the memory ceiling
        bound="arithmetic" if arithmetic >= memory else "memory",
    )


def _is_int8(op: Op) -> bool:
    return op.inputs[1].dtype in ("int8", "uint8")
