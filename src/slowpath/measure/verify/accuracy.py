"""Holding a lossy result to the user's bar, on rows that had no part in making it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from slowpath.measure.inputs.port_map import PortMap
from slowpath.measure.inputs.rows import distinct_rows, examples_in, in_calls_like, joined
from slowpath.measure.inputs.workload import Workload
from slowpath.measure.runner import Arrays, Call, Runner
from slowpath.measure.verify.answers import expectation
from slowpath.measure.verify.metrics import Metric, Score
from slowpath.measure.verify.outputs import (
    PRECISION_CHANGE,
    Calls,
    Rounding,
    compare_outputs,
    distance,
    layout_mismatch,
    slices_off,
    why_unproven,
)
from slowpath.measure.verify.recording import Recording, Rival
from slowpath.results.errors import Rejected, SlowpathError
from slowpath.results.measurements import Outputs
from slowpath.results.wording import count

FEWEST_ROWS = 4
HELD_OUT = 0.4  # of the rows
FEWEST_SCORED, FEWEST_PROBED = 16, 4  # rows, however slow the model is
PROBE_SECONDS = 0.15
# A channel is lost if it is off by a few times this share of its size, whatever the metric says.
LOST_CHANNEL = 0.15


class Accuracy:
    """Calibration and the search see only the `tuning` rows. With no `metric`, the bar is --tolerance."""

    def __init__(self, runner: Runner, workload: Workload, metric: Metric | None) -> None:
        self._runner, self._graph, self._metric = runner, workload.graph, metric
        self._options, self._call = runner.pool.options, workload.call
        self._bar = self._options.at_least or 0.0
        rows = distinct_rows(runner, workload)
        if metric and len(rows) < FEWEST_ROWS:
            raise SlowpathError(
                f"--inputs has {count(len(rows), 'different example')}, too few to hold some out.",
                f"--metric needs at least {FEWEST_ROWS}, and a hundred are better.",
            )
        # By chance, and not by their values, so that they are a fair sample.
        shuffled = np.random.default_rng(0).permutation(len(rows)).tolist()
        held = shuffled[: round(HELD_OUT * len(rows)) if len(rows) >= FEWEST_ROWS else 0]
        self._held_out = [rows[at] for at in held]
        self.tuning = [rows[at] for at in sorted(shuffled[len(held) :])]  # the extremes still come first
        self._to_search = [rows[at] for at in shuffled[len(held) :]]
        self._best = self._score_of_the_original() if metric else 0.0

    def _score_of_the_original(self) -> float:
        assert self._metric
        own = self._read(self._searched)
        best = self._score(self._searched, own, own).mean
        if not best >= self._bar - 1e-9:
            raise SlowpathError(
                f"By {self._metric.name}, the original itself scores {best:.6g}, so nothing can reach "
                f"--at-least {self._bar:g}.",
                "Lower --at-least. If the function gives an error, return its negative.",
            )
        return best

    def on_held_out_rows(self, other: Runner) -> Outputs:
        outputs = self._scored(self._held, other, "held-out", margin=0)
        return replace(outputs, caveats=self._weaknesses) if outputs.verdict == "equal" else outputs

    def on_search_rows(self, other: Runner, margin: float) -> Outputs:
        """They are kinder than others, having set the ranges. So `margin` of the loss is kept spare."""
        if self._metric:
            return self._scored(self._searched, other, "calibration", margin)
        tolerance = (self._options.tolerance or 0) * (1 - margin)
        terms = expectation(self._graph, tolerance, "given", Rounding.COARSER)
        sides = self._read(self._searched), self._replay(self._searched, other)
        return replace(
            compare_outputs(*sides, replace(terms, types_may_change=True, zero_points={})), lossy=True
        )

    def harm(self, other: Runner) -> float:
        """The L2 error on a few rows, which is smoother than a metric. Infinite if a channel is lost."""
        expected, actual = self._read(self._probed), self._replay(self._probed, other)
        if self._fault(expected, actual):
            return math.inf
        errors = [
            distance(old[name], new[name]) for old, new in zip(expected, actual, strict=True) for name in old
        ]
        return float(np.sqrt(np.mean(np.square(errors))))

    def _scored(self, recording: Recording, other: Runner, which: str, margin: float) -> Outputs:
        assert self._metric
        bar = self._bar
        expected, actual = self._read(recording), self._replay(recording, other)
        if mismatch := _mismatch(expected, actual):
            return Outputs("different", None, PRECISION_CHANGE, mismatch)
        error = max(
            distance(old[name], new[name]) for old, new in zip(expected, actual, strict=True) for name in old
        )
        score, on = self._score(recording, expected, actual), f"on {count(len(expected), which + ' row')}"
        # Twice the error seen is what the checks beyond the data allow.
        outputs = Outputs("different", error, max(2 * error, PRECISION_CHANGE), "", lossy=True)
        outputs = replace(outputs, metric=self._metric.name, score=min(score.mean, 1e300), at_least=bar)
        words = f"{self._metric.name} is {score.mean:.5g} {on}"
        if score.mean < bar:
            return replace(outputs, score=max(score.mean, -1e300), reason=f"{words}, below {bar:g}")
        spare = margin * (self._best - bar if math.isfinite(self._best) else abs(bar) / 10)
        if margin and score.mean - max(spare, 2 * score.error) < bar:
            return replace(outputs, reason=f"{words}, too near {bar:g} to hold on others")
        if fault := self._fault(expected, actual):
            return replace(outputs, reason=f"{words}, but {fault}")
        terms = expectation(self._graph, outputs.tolerance, "given")
        if doubt := why_unproven(
            expected, actual, dict.fromkeys(expected[0], 0.0), replace(terms, zero_points={})
        ):
            return replace(outputs, verdict="unproven", reason=f"{doubt} {on}")
        lowest = f"; the lowest row has {score.lowest:.4g}" if self._metric.name == "cosine" else ""
        return replace(outputs, verdict="equal", reason=f"{words} (at least {bar:g} was asked{lowest})")

    def _fault(self, expected: Calls, actual: Calls) -> str | None:
        """What one number for all the outputs would hide."""
        terms = expectation(self._graph, PRECISION_CHANGE, "given", Rounding.COARSER)
        terms = replace(terms, zero_points={}, slice_tolerance=LOST_CHANNEL)
        faults = (slices_off(name, expected, actual, terms, tuple) for name in expected[0])
        return _mismatch(expected, actual) or next(filter(None, faults), None)

    @cached_property
    def _weaknesses(self) -> tuple[str, ...]:
        """Of the test itself."""
        assert self._metric
        bar = self._bar
        answers = self._read(self._held)
        name, rows, found = self._metric.name, len(answers), []
        if name == "top1" and rows * (1 - bar) < 1:
            found.append(
                f"On {count(rows, 'held-out row')}, one changed answer is {1 / rows:.1%}, which is "
                f"too coarse to show {bar:g}. Give more --inputs, or more --budget to use them."
            )
        own = joined(answers)
        moved = {key: np.roll(each, 1, axis=0) for key, each in own.items()}
        if name in ("cosine", "top1") and (score := self._metric.score(own, moved, {}).mean) >= bar:
            found.append(
                f"Even the original's answers to other rows have a {name} of {score:.4g}, so this bar "
                "says little. Raise --at-least, or give a function of your own."
            )
        return tuple(found)

    def _score(self, recording: Recording, expected: Calls, actual: Calls) -> Score:
        assert self._metric
        inputs = self._by_row(recording, [each.feeds for each in recording.calls])
        return self._metric.score(*map(joined, (expected, actual, inputs)))

    def _read(self, recording: Recording) -> list[Arrays]:
        """Quantized outputs are compared as real amounts."""
        ports = PortMap.of(self._graph, self._graph, with_outputs=True)
        return self._by_row(recording, [*map(ports.from_first, recording.outputs)])

    def _replay(self, recording: Recording, other: Runner) -> list[Arrays]:
        ports = PortMap.of(self._graph, other.model.graph_like(self._graph), with_outputs=True)
        return self._by_row(
            recording, Rival(other, expectation(self._graph, 0, ""), ports).replay(recording.calls)
        )

    def _by_row(self, recording: Recording, calls: Calls) -> list[Arrays]:
        """Each example's arrays, as a batch of one. An array with no batch axis goes to all of its call."""
        sizes = [examples_in(self._graph, each.feeds) for each in recording.calls]
        pairs = list(zip(calls, sizes, strict=True))
        batched = {name for name in calls[0] if all(call[name].shape[:1] == (size,) for call, size in pairs)}
        return [
            {name: each[at : at + 1] if name in batched else each[None] for name, each in call.items()}
            for call, size in pairs
            for at in range(size)
        ]

    @cached_property
    def _held(self) -> Recording:
        """At the batch in use, as a kernel may take its scale from the whole batch."""
        return self._recorded(
            in_calls_like(self._call, self._graph, self._held_out), FEWEST_SCORED, patience=2
        )

    @cached_property
    def _searched(self) -> Recording:
        return self._recorded(in_calls_like(self._call, self._graph, self._to_search), FEWEST_SCORED // 2, 1)

    @cached_property
    def _probed(self) -> Recording:
        return self._recorded(self._to_search[: 8 * FEWEST_PROBED], FEWEST_PROBED, PROBE_SECONDS)

    def _recorded(self, feeds: Sequence[Arrays], fewest_rows: int, patience: float) -> Recording:
        """Calls that the original refuses are left out, as in any proof."""
        calls = [Call(self._graph.signature, each) for each in feeds]
        for first, call in enumerate(calls):
            try:
                recording = Recording(self._runner, self._graph, [call], self._runner.replay([call]))
            except Rejected:
                continue
            recording.go_on(calls[first:], -(-fewest_rows // examples_in(self._graph, call.feeds)), patience)
            return recording
        raise SlowpathError("The original fails on nearly all the rows of --inputs.", "Check that data.")


def _mismatch(expected: Calls, actual: Calls) -> str | None:
    found = (
        layout_mismatch(old, new, types_may_change=True) for old, new in zip(expected, actual, strict=True)
    )
    return next(filter(None, found), None)
