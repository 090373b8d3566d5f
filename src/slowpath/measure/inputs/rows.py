"""The user's calls taken apart into examples, and put together again."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from slowpath.graph.view import Array, Graph
from slowpath.measure.inputs.batching import fixed_batch, is_a_batch
from slowpath.measure.inputs.files import rebatched, rows_in
from slowpath.measure.inputs.workload import Workload
from slowpath.measure.runner import Arrays, Call, Runner
from slowpath.results.errors import Rejected

FEWEST_CALLS, MOST_ROWS = 4, 4096


def distinct_rows(runner: Runner, workload: Workload) -> list[Arrays]:
    """Each as a call. A row that comes twice could end up on both sides."""
    graph = workload.graph
    calls = workload.given[: max(MOST_ROWS // examples_in(graph, workload.call.feeds), FEWEST_CALLS)]
    rows = rebatched(graph, calls, 1) if is_a_batch(graph, workload.call.feeds) else calls
    try:
        runner.replay([Call(graph.signature, rows[0])])
    except Rejected:
        rows = calls
    return list({_digest(each): each for each in rows}.values())


def examples_in(graph: Graph, feeds: Arrays) -> int:
    """A waveform of any length is one."""
    return rows_in(graph, feeds) if is_a_batch(graph, feeds) else fixed_batch(graph) or 1


def _digest(feeds: Mapping[str, Array]) -> bytes:
    parts = (
        repr(each.tolist()).encode() if each.dtype.kind == "O" else each.tobytes() for each in feeds.values()
    )
    return hashlib.blake2b(b"".join(parts)).digest()


def in_calls_like(call: Call, graph: Graph, rows: Sequence[Arrays]) -> list[Arrays]:
    """Single rows, put together again. An input that was not cut stays whole."""
    batch = examples_in(graph, call.feeds) // examples_in(graph, rows[0])
    cut = [name for name, each in rows[0].items() if each.shape[:1] != call.feeds[name].shape[:1]]
    if batch < 2 or any(each[name].shape != rows[0][name].shape for each in rows for name in cut):
        return list(rows)
    groups = (rows[at : at + batch] for at in range(0, len(rows), batch))
    return [
        group[0] | {name: np.concatenate([each[name] for each in group]) for name in cut} for group in groups
    ]


def joined(rows: Sequence[Mapping[str, Array]]) -> Arrays:
    return {name: _padded([each[name] for each in rows]) for name in rows[0]}


def _padded(arrays: Sequence[Array]) -> Array:
    """Joined on the first axis. Where the other sizes depend on the data, the shorter ones end in zeros."""
    if len({each.shape[1:] for each in arrays}) == 1:
        return np.concatenate(arrays)
    sizes = np.max([each.shape for each in arrays], axis=0)
    gaps = ([(0, 0), *((0, gap) for gap in (sizes - each.shape)[1:])] for each in arrays)
    return np.concatenate([np.pad(each, gap) for each, gap in zip(arrays, gaps, strict=True)])
