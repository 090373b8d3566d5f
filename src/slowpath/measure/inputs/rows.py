"""The user's calls taken apart into examples, and put together again."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from itertools import cycle, islice

import numpy as np

from slowpath.graph.view import Array
from slowpath.measure.inputs.batching import fixed_batch, is_a_batch
from slowpath.measure.inputs.files import rows_in
from slowpath.measure.inputs.workload import Workload
from slowpath.measure.runner import Arrays, Call, Runner
from slowpath.results.errors import Rejected

FEWEST_CALLS, MOST_ROWS = 4, 4096


class Examples:
    """A call takes `smallest` of them or more, and the timed one has `batch`.

    Where the first axis is no batch, such as a waveform's or a spectrogram's, a whole call is one example.
    """

    def __init__(self, runner: Runner, workload: Workload) -> None:
        graph, feeds = workload.graph, workload.call.feeds
        self.smallest = fixed_batch(graph) or 1
        self.batch = rows_in(graph, feeds) if is_a_batch(graph, feeds) else self.smallest
        self._cut = [
            name
            for name, each in graph.inputs.items()
            if self.batch > 1
            and each.shape
            and each.shape[0] == fixed_batch(graph)
            and len(feeds[name]) == self.batch
        ]
        if not (self._cut and self._has_rows(runner, workload.call)):
            self._cut, self.smallest, self.batch = [], 1, 1
        calls = workload.given[: max(MOST_ROWS // self.batch, FEWEST_CALLS)]
        rows = (self._part(each, [at]) for each in calls for at in range(self.count(each)))
        # A row that comes twice could end up on both sides of a split, and one with a NaN has no range.
        self.distinct = list({_digest(each): each for each in rows if not _has_nan(each)}.values())

    def count(self, feeds: Arrays) -> int:
        return len(feeds[self._cut[0]]) if self._cut else 1

    def in_calls(self, rows: Sequence[Arrays], batch: int) -> list[Arrays]:
        """Rows that do not fill a fixed batch are left out, or repeated if there are no others."""
        if len({tuple(each[name].shape for name in self._cut) for each in rows}) > 1:
            return list(rows)
        rows = list(islice(cycle(rows), max(len(rows) // self.smallest, 1) * self.smallest))
        groups = (rows[at : at + batch] for at in range(0, len(rows), batch))
        return [
            group[0] | {name: np.concatenate([each[name] for each in group]) for name in self._cut}
            for group in groups
        ]

    def _part(self, feeds: Arrays, rows: list[int]) -> Arrays:
        return feeds | {name: feeds[name][rows] for name in self._cut}

    def _has_rows(self, runner: Runner, call: Call) -> bool:
        """It answers one row alone, or in a fixed batch, its answers move with the rows."""
        order = [*range(1, self.smallest), 0]
        try:
            [moved] = runner.replay([Call(call.signature, self._part(call.feeds, order))])
        except Rejected:
            return False
        return self.smallest == 1 or all(
            old.shape[:1] == (self.batch,) and _is_close(old[order], moved[name])
            for name, old in runner.replay([call])[0].items()
        )


def _is_close(old: Array, new: Array) -> bool:
    if old.shape != new.shape or old.dtype.kind != "f":
        return np.array_equal(old, new)
    return np.allclose(old, new, atol=1e-4 * np.nanmax(np.abs(old), initial=0), equal_nan=True)


def _has_nan(feeds: Arrays) -> bool:
    return any(each.dtype.kind == "f" and np.isnan(each).any() for each in feeds.values())


def _digest(feeds: Mapping[str, Array]) -> bytes:
    parts = (
        repr(each.tolist()).encode() if each.dtype.kind == "O" else each.tobytes() for each in feeds.values()
    )
    return hashlib.blake2b(b"".join(parts)).digest()


def joined(rows: Sequence[Mapping[str, Array]]) -> Arrays:
    return {name: _padded([each[name] for each in rows]) for name in rows[0]}


def _padded(arrays: Sequence[Array]) -> Array:
    """Joined on the first axis. Where the other sizes depend on the data, the shorter ones end in zeros."""
    if len({each.shape[1:] for each in arrays}) == 1:
        return np.concatenate(arrays)
    sizes = np.max([each.shape for each in arrays], axis=0)
    gaps = ([(0, 0), *((0, gap) for gap in (sizes - each.shape)[1:])] for each in arrays)
    return np.concatenate([np.pad(each, gap) for each, gap in zip(arrays, gaps, strict=True)])
