"""Where a call's time goes: by the runtime's profiler where it works, and by ops in isolation where not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from slowpath.graph.cost import cost_of
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Graph, Op
from slowpath.measure.pool import WorkerPool
from slowpath.measure.profile.op_benchmark import benchmark_ops
from slowpath.measure.profile.roofline import measure_roofline
from slowpath.measure.profile.traffic import bytes_moved
from slowpath.measure.runner import Call, Runner
from slowpath.results.errors import Rejected
from slowpath.results.logs import LoggedRun
from slowpath.results.measurements import OpTime, Profile, Roofline
from slowpath.traces.events import Spent

Method = Literal["profiler", "cut-out"]
TRACE_MS = 400  # of calls in one trace
TOO_SHORT_TO_PROFILE_MS = 0.1  # profilers count in whole microseconds


def observe_shapes(runner: Runner, graph: Graph, call: Call, also: Sequence[Op] = ()) -> Shapes:
    """The file's own shapes, and a run's where the file leaves open those of a heavy op or of `also`."""
    shapes = Shapes({graph.inputs[name]: array.shape for name, array in call.feeds.items()})
    backend = runner.pool.backend
    ops = graph.ops if backend.shows_shapes_freely else [*graph.heavy_ops, *also]
    if all(shapes.of(tensor) is not None for op in ops for tensor in (*op.inputs, *op.outputs)):
        return shapes
    runner.select(call)
    try:
        return Shapes({**backend.observed_shapes(runner, graph), **shapes.observed})
    except Rejected:
        return shapes


@dataclass(frozen=True)
class Trace:
    """`call_ms` is the time that the rows are shares of, or None if they cover the whole call."""

    rows: list[Spent]
    method: Method
    call_ms: float | None = None
    ran_xla: bool = False
    kernels: LoggedRun | None = None  # on a GPU


def trace_call(runner: Runner, graph: Graph, call: Call, shapes: Shapes, call_ms: float) -> Trace | None:
    runner.select(call)
    return runner.pool.backend.trace(runner, graph, call, shapes, call_ms)


def calls_to_trace(call_ms: float) -> int:
    return int(np.clip(TRACE_MS / call_ms, 1, 15))


def trace_in_isolation(runner: Runner, graph: Graph, call: Call, shapes: Shapes, call_ms: float) -> Trace:
    """For a runtime with no profiler."""
    ops = costliest_first(graph.heavy_ops, shapes)
    return Trace(benchmark_ops(runner.pool, runner.model, ops, shapes), "cut-out", call_ms)


def costliest_first(ops: list[Op], shapes: Shapes) -> list[Op]:
    return sorted(ops, key=lambda op: -cost.flops if (cost := cost_of(op, shapes)) else 0)


def build_profile(pool: WorkerPool, trace: Trace, shapes: Shapes, threads: int) -> Profile:
    heavy = [row.op for row in trace.rows if row.op and cost_of(row.op, shapes)]
    is_on_cpu = pool.facts["device"] == "cpu"  # the roofline is the processor's
    has_work = heavy or any(row.ms >= TOO_SHORT_TO_PROFILE_MS for row in trace.rows)
    roofline = measure_roofline(pool, threads, any(map(_is_int8, heavy))) if has_work and is_on_cpu else None
    # Ops on parallel threads can add up to more than the call, and the runtime's own overhead is in no op.
    total_ms = max(sum(row.ms for row in trace.rows), trace.call_ms or 0.0, 1e-9)
    rows = [_rated(row, total_ms, shapes, roofline) for row in sorted(trace.rows, key=lambda row: -row.ms)]
    return Profile(tuple(rows), trace.method, roofline, trace.ran_xla)


def _rated(row: Spent, total_ms: float, shapes: Shapes, roofline: Roofline | None) -> OpTime:
    plain = OpTime(row.name, row.type, row.ms, row.ms / total_ms, backend=row.backend, runs=row.runs)
    if not (row.op and roofline and row.ms > 0):
        return plain
    if not (cost := cost_of(row.op, shapes)):
        # Under XLA a row is a whole fusion, named after one op in it.
        moved = None if row.op.is_heavy or row.backend == "xla" else bytes_moved(row.op, shapes)
        if not moved:
            return plain
        rate = moved * row.runs / row.ms / 1e6
        of_ceiling = min(1.0, rate / roofline.gbytes_per_second)
        return replace(plain, gbytes_per_second=rate, of_ceiling=of_ceiling, bound="memory")
    runs = (
        1 if row.backend == "xla" and not row.op.attributes.get("in_loop") else row.runs
    )  # XLA splits an op
    gflops, gbytes = (amount * runs / row.ms / 1e6 for amount in (cost.flops, cost.bytes))
    peak = roofline.int8_gops if _is_int8(row.op) and roofline.int8_gops else roofline.gflops
    arithmetic, memory = gflops / peak, gbytes / roofline.gbytes_per_second
    return replace(
        plain,
        gflops=gflops,
        gbytes_per_second=gbytes,
        of_ceiling=min(1.0, max(arithmetic, memory)),  # data that stays in cache can beat the memory roofline
        bound="arithmetic" if arithmetic >= memory else "memory",
    )


def _is_int8(op: Op) -> bool:
    return op.inputs[1].dtype in ("int8", "uint8")
