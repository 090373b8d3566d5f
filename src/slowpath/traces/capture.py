"""A TensorFlow profiler capture from elsewhere, read as slowpath reads its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from google.protobuf.message import DecodeError

from slowpath.graph.view import Graph
from slowpath.results.errors import SlowpathError
from slowpath.results.logs import Kernel, LoggedRun, Reading, TypeTime
from slowpath.results.measurements import OpTime, Timing
from slowpath.traces.kernels import classify, kernel_run
from slowpath.traces.tensorflow import attribute_events
from slowpath.traces.xplane import OpEvent, host_events, kernel_events, op_events, parse_xplane

TOOL = "TensorFlow profiler"
DEEPEST = 6  # TensorBoard's layout is logs/fit/RUN/train/plugins/profile/DATE
EAGER = "EagerLocalExecute: "
FUNCTION = EAGER + "__inference_"


def captures_in(folder: Path) -> list[Path]:
    """Newest first, by the date that names each capture's folder."""
    found = [path for depth in range(DEEPEST + 1) for path in folder.glob("*/" * depth + "*xplane.pb")]
    return sorted(filter(Path.is_file, found), key=lambda path: (path.parent.name, path), reverse=True)


def read_capture(content: bytes, title: str, graph: Graph | None) -> Reading:
    try:
        space = parse_xplane(content)
        # Beside a GPU's kernels, the host's events time only the launches.
        run = kernels_in(space) or _on_cpu(space, graph or Graph.empty())
    except DecodeError:
        raise SlowpathError(
            f"{title} is cut off, damaged or not a profiler capture.", "Copy it again, as a binary file."
        ) from None
    if run is None:
        raise SlowpathError(
            f"{title} is a profiler capture with no ops or kernels in it.",
            "Call the model between tf.profiler.experimental.start and stop.",
        )
    return Reading((TOOL,), (run,))


def kernels_in(space: Any) -> LoggedRun | None:
    times = _grouped(kernel_events(space))
    if not (whole := sum(map(sum, times.values()))):
        return None
    kernels = [Kernel(name, *classify(name), sum(ms), sum(ms) / whole, len(ms)) for name, ms in times.items()]
    return kernel_run(TOOL, kernels)


def _on_cpu(space: Any, graph: Graph) -> LoggedRun | None:
    host = _grouped(host_events(space))
    events = op_events(space) or [
        OpEvent(name.removeprefix(EAGER), name.removeprefix(EAGER), sum(ms))
        for name, ms in host.items()
        if name.startswith(EAGER) and not name.startswith(FUNCTION)
    ]
    # A call is one run of the function or session that took the most time, if the ops ran inside it.
    functions = [ms for name, ms in host.items() if name.startswith(FUNCTION) or name == "SessionRun"]
    calls = max(functions, key=sum, default=[])
    rows = attribute_events(graph, events, len(calls) or 1)
    if not (whole := sum(row.ms for row in rows)):
        return None
    ops = [OpTime(row.name, row.type, row.ms, row.ms / whole, backend=row.backend) for row in rows]
    ops.sort(key=lambda op: -op.ms)
    run = LoggedRun(
        kind="capture", tool=TOOL, runtime="tensorflow", ops=tuple(ops), types=_by_type(ops), coverage=1.0
    )
    if calls:
        return replace(run, time=Timing(median(calls), None, None, None, len(calls)))
    return replace(run, remarks=("No function call was found in it, so times are for the whole capture.",))


def _grouped(events: Iterable[tuple[str, float]]) -> dict[str, list[float]]:
    times = defaultdict(list)
    for name, ms in events:
        times[name].append(ms)
    return times


def _by_type(ops: list[OpTime]) -> tuple[TypeTime, ...]:
    groups = defaultdict(list)
    for op in ops:
        groups[op.type].append(op)
    types = [
        TypeTime(kind, len(rows), sum(op.ms for op in rows), sum(op.share for op in rows), rows[0].backend)
        for kind, rows in groups.items()
    ]
    return tuple(sorted(types, key=lambda each: -each.ms))
