"""The two sides of a proof: what the original answered, and the model that is held to that."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property

from slowpath.graph.view import Graph
from slowpath.measure.inputs.port_map import PortMap
from slowpath.measure.runner import Arrays, Call, Runner
from slowpath.measure.verify import sensitivity
from slowpath.measure.verify.outputs import DRIFT_MARGIN, Expectation, Rounding
from slowpath.results.errors import CannotRun, Rejected
from slowpath.results.options import Options

MOST_BYTES = 2**28  # of inputs and outputs in one recording


def seconds_to_replay(options: Options) -> float:
    """For the given data, and again for a model's state. Each candidate takes about as long."""
    return max(options.budget / 20, 1)


@dataclass(frozen=True)
class Rival:
    """With `ports`, its names and types are its own, and both sides are compared as real amounts."""

    runner: Runner
    terms: Expectation
    ports: PortMap | None = None

    def replay(self, calls: Sequence[Call], goes_on: bool = False) -> list[Arrays]:
        if self.ports is None:
            return self.runner.replay(calls, goes_on)
        outputs = self.runner.replay([*map(self.ports.for_second, calls)], goes_on)
        return [*map(self.ports.from_second, outputs)]

    def read(self, originals: Sequence[Arrays]) -> list[Arrays]:
        """The original's outputs, in the form that `replay` gives."""
        return [*map(self.ports.from_first, originals)] if self.ports else [*originals]


@dataclass
class Recording:
    """`before` are the calls that brought a model with state to where these begin."""

    runner: Runner
    graph: Graph
    calls: list[Call]
    outputs: list[Arrays]
    before: Sequence[Call] = ()
    is_tiny: bool = False
    refused: list[Call] = field(default_factory=list)
    _bounds: dict[tuple[float, float], list[list[Arrays]]] = field(default_factory=dict)

    def go_on(self, calls: Sequence[Call], at_least: int = 0, patience: float = 1) -> None:
        """Through the rest of `calls`, with which it has just begun, while there is time and memory."""
        size = sum(each.nbytes for each in (*calls[0].feeds.values(), *self.outputs[0].values()))
        most, first = min(len(calls), max(MOST_BYTES // max(size, 1), at_least)), len(self.calls)
        seconds, started = patience * seconds_to_replay(self.runner.pool.options), time.monotonic()
        done, more = first, max(first // 4 + 1, at_least - first)
        while chunk := calls[done : min(done + more, most)]:
            self._add(chunk)
            done, spent = done + len(chunk), max(time.monotonic() - started, 1e-6)
            more = min(int(max(seconds - spent, 0) / spent * (done - first)), 4 * done)

    def _add(self, calls: Sequence[Call]) -> None:
        """All but those that the original refuses, which are found by halving."""
        try:
            self.outputs += self.runner.replay(calls, goes_on=True)
            self.calls += calls
        except Rejected:
            if self.runner.model.has_state:
                self.runner.replay(self.calls)
            if len(calls) == 1:
                self.refused += calls
            else:
                self._add(calls[: len(calls) // 2])
                self._add(calls[len(calls) // 2 :])

    def _rerun(self, calls: Sequence[Call]) -> list[Arrays]:
        """`calls` stand in for those before and its own."""
        return self.runner.replay(calls, not self.runner.model.has_state)[len(self.before) :]

    @cached_property
    def on_other_kernels(self) -> list[Arrays]:
        """The outputs with the runtime's other kernel set. Empty if it has none, or the model fails there."""
        pool = self.runner.pool.backend.other_kernels(self.runner.pool)
        if pool is None:
            return []
        try:
            with closing(Runner(pool, self.runner.model, shared=pool.spare_worker())) as runner:
                return runner.replay([*self.before, *self.calls])[len(self.before) :]
        except CannotRun:
            return []

    def bounds(self, rival: Rival) -> list[list[Arrays]]:
        """Other outputs for each call, as far from the recorded ones as rounding alone may take a rewrite."""
        key = sensitivity.last_bit(rival.terms)
        if key not in self._bounds:
            self._bounds[key] = sensitivity.bounds(
                self.graph, [*self.before, *self.calls], self.outputs, self._rerun, key, self.is_tiny
            )
        others = self.on_other_kernels if rival.terms.rounding is Rounding.REQUANTIZED else []
        found = [
            sensitivity.amplified(*pair, 2 * DRIFT_MARGIN) for pair in zip(self.outputs, others, strict=False)
        ]
        return [rival.read(each) for each in (*self._bounds[key], found) if each]
