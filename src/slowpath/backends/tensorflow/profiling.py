"""Times by op from TensorFlow's profiler."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from slowpath.graph.shapes import Shapes, Sizes
from slowpath.graph.view import Graph, Tensor
from slowpath.measure.profile.op_benchmark import benchmark_ops
from slowpath.measure.profile.per_op import Trace, calls_to_trace, costliest_first, trace_in_isolation
from slowpath.measure.runner import Call, Runner
from slowpath.results.errors import Rejected
from slowpath.traces import gpu, tensorflow
from slowpath.traces.capture import kernels_in
from slowpath.traces.xplane import OpEvent, launches_in, op_events, parse_xplane

CHEAP_CALL_MS = 1.0


def observed_shapes(runner: Runner, graph: Graph) -> Mapping[Tensor, Sizes]:
    return tensorflow.observed_shapes(graph, runner.shapes())


def trace(runner: Runner, graph: Graph, call: Call, shapes: Shapes, call_ms: float) -> Trace | None:
    """None on a GPU whose kernels cannot be seen: ops in isolation would mostly time their copies."""
    calls, pool = calls_to_trace(call_ms), runner.pool
    if runner.worker.facts["device"] == "gpu":
        return _trace_gpu(runner, graph, calls, call_ms)
    traced = _trace_cpu(runner, graph, call, calls, call_ms)
    if traced is None:
        return trace_in_isolation(runner, graph, call, shapes, call_ms)
    is_opaque = traced.ran_xla and not any(row.backend == "xla" for row in traced.rows)
    seen = {row.op for row in traced.rows}
    unseen = [op for op in graph.heavy_ops if op not in seen and (op.compiled_in or pool.settings.auto_jit)]
    if not (is_opaque and unseen):
        return traced
    compiling = pool.variant(xla=True, auto_jit=False)
    rows = benchmark_ops(compiling, runner.model, costliest_first(unseen, shapes), shapes)
    return Trace([*traced.rows, *rows], "cut-out", call_ms, ran_xla=True)


def _trace_cpu(runner: Runner, graph: Graph, call: Call, calls: int, call_ms: float) -> Trace | None:
    try:
        events, traced_ms = _events(runner, calls)
        rows = tensorflow.attribute_events(graph, events, calls)
        ran_xla = tensorflow.ran_xla(graph, events, rows)
        if not ran_xla and call_ms < CHEAP_CALL_MS and sum(row.ms for row in rows) < call_ms / 2:
            # TensorFlow stops tracing an op once it has learned that the op is cheap. A new instance has not.
            runner.load()
            runner.select(call)
            events, traced_ms = _events(runner, calls)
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


def _events(runner: Runner, calls: int) -> tuple[list[OpEvent], float | None]:
    trace = runner.trace(calls)
    if "xplane" in trace:
        return op_events(parse_xplane(Path(trace["xplane"]).read_bytes())), trace["ms"]
    return tensorflow.step_stats_events(trace["step_stats"]), None
