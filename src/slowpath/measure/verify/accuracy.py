"""Holding a lossy result to the user's bar, on rows that had no part in making it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from slowpath.graph.view import Array
from slowpath.measure.inputs.port_map import PortMap
from slowpath.measure.inputs.rows import Examples, joined
from slowpath.measure.inputs.workload import Workload
from slowpath.measure.runner import Arrays, Call, Runner
from slowpath.measure.verify.answers import expectation
from slowpath.measure.verify.metrics import OWN_FUNCTION, Metric, Score
from slowpath.measure.verify.outputs import (
    PRECISION_CHANGE,
    Calls,
    Rounding,
    compare_outputs,
    distance,
    gap_and_size,
    is_amount,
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
FAR_OFF = 0.4  # an error that no metric excuses, away from the data


class Accuracy:
    """Calibration and the search see only the `tuning` calls. With no `metric`, the bar is --tolerance.

    Where nothing is being made, `scores_all` holds every row out.
    """

    def __init__(
        self, runner: Runner, workload: Workload, metric: Metric | None, scores_all: bool = False
    ) -> None:
        self._runner, self._graph, self._metric = runner, workload.graph, metric
        self._options, self._examples = runner.pool.options, Examples(runner, workload)
        self._bar, self._title = self._options.at_least or 0.0, "given" if scores_all else "held-out"
        rows, smallest = self._examples.distinct, self._examples.smallest
        fewest = 1 if scores_all or not metric else max(FEWEST_ROWS, math.ceil(smallest / HELD_OUT))
        if len(rows) < fewest:
            raise SlowpathError(
                f"--inputs has {count(len(rows), 'different example')} without a NaN, which is too few.",
                f"Give at least {fewest}, so that some can be held out. A hundred or more are better.",
            )
        # By chance, and not by their values, so that they are a fair sample.
        shuffled = np.random.default_rng(0).permutation(len(rows)).tolist()
        held = round(HELD_OUT * len(rows)) if len(rows) >= FEWEST_ROWS else 0
        self._held_out = rows if scores_all else [rows[at] for at in shuffled[:held]]
        self._to_search = [rows[at] for at in shuffled[held:]]
        self.holds_out = bool(held)
        # The extremes still come first.
        self.tuning = self._examples.in_calls([rows[at] for at in sorted(shuffled[held:])], smallest)
        self._best = (
            self._score_of_the_original(self._held if scores_all else self._searched) if metric else 0.0
        )

    def _score_of_the_original(self, recording: Recording) -> float:
        """Refuses a metric that nothing can reach, or that anything can."""
        assert self._metric
        own, name = self._read(recording), self._metric.name
        best = self._score(recording, own, own).mean
        if not best >= self._bar - 1e-9:
            raise SlowpathError(
                f"By {name}, the original itself scores {best:.6g}, so nothing can reach {self._bar:g}.",
                "Lower --at-least. If the function gives an error, return its negative.",
            )
        if self._metric.is_users and not self._tells_apart(recording, own, best):
            raise SlowpathError(
                f"{name} scores scrambled outputs as it does the original's own.", OWN_FUNCTION
            )
        return best

    def _tells_apart(self, recording: Recording, own: Calls, best: float) -> bool:
        random = np.random.default_rng(0)
        ways: list[Callable[[Array], Array]] = [
            lambda x: random.permutation(x.ravel()).reshape(x.shape),
            np.zeros_like,
            np.ones_like,
        ]
        wrong = ([{name: way(x) for name, x in row.items()} for row in own] for way in ways)
        try:
            return any(self._score(recording, own, each).mean < best for each in wrong)
        except SlowpathError:
            return True

    def on_held_out_rows(self, other: Runner) -> Outputs:
        outputs = self._scored(self._held, other, self._title, margin=0)
        return replace(outputs, caveats=self._weaknesses) if outputs.verdict == "equal" else outputs

    def held_to_the_bar(self, other: Runner, so_far: Outputs) -> Outputs:
        """For a result that only rounds in another way, and has passed the usual checks."""
        own = self._scored(self._held, other, self._title, margin=0)
        if own.score is None or own.score < self._bar:
            return own
        reason = f"{so_far.reason}; {own.metric} is {own.score:.5g}"
        return replace(so_far, reason=reason, metric=own.metric, score=own.score, at_least=own.at_least)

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
        score, on = self._score(recording, expected, actual), f"on {count(len(expected), which + ' row')}"
        # One changed label is an error of 1, which says nothing of how far the amounts are off.
        names = [name for name, each in expected[0].items() if is_amount(each)] or [*expected[0]]
        parts = np.array(
            [
                [gap_and_size(old[name], new[name]) for name in names]
                for old, new in zip(expected, actual, strict=True)
            ]
        )
        gaps, sizes = np.linalg.norm(parts, axis=0).T
        error = float(np.max(gaps / np.where(sizes > 0, sizes, 1)))
        # Twice the error seen is what the checks beyond the data allow.
        outputs = Outputs("different", error, min(max(2 * error, PRECISION_CHANGE), FAR_OFF), "", lossy=True)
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
                f"On {count(rows, self._title + ' row')}, one changed answer is {1 / rows:.1%}, which is "
                f"too coarse to show {bar:g}. Give more --inputs, or more --budget to use them."
            )
        if rows > 1 and (score := self._score(self._held, answers, [*answers[1:], answers[0]]).mean) >= bar:
            found.append(
                f"Even the original's answers to other rows have a {name} of {score:.4g}, so this bar "
                "says little. Raise --at-least, or take another metric."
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
        sizes = [self._examples.count(each.feeds) for each in recording.calls]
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
            self._examples.in_calls(self._held_out, self._examples.batch), FEWEST_SCORED, patience=2
        )

    @cached_property
    def _searched(self) -> Recording:
        calls = self._examples.in_calls(self._to_search, self._examples.batch)
        return self._recorded(calls, FEWEST_SCORED // 2, patience=1)

    @cached_property
    def _probed(self) -> Recording:
        calls = self._examples.in_calls(self._to_search, self._examples.smallest)
        return self._recorded(calls[: 8 * FEWEST_PROBED], FEWEST_PROBED, PROBE_SECONDS)

    def _recorded(self, feeds: Sequence[Arrays], fewest_rows: int, patience: float) -> Recording:
        """Calls that the original refuses are left out, as in any proof."""
        calls = [Call(self._graph.signature, each) for each in feeds]
        for first, call in enumerate(calls):
            try:
                recording = Recording(self._runner, self._graph, [call], self._runner.replay([call]))
            except Rejected:
                continue
            recording.go_on(calls[first:], -(-fewest_rows // self._examples.count(call.feeds)), patience)
            return recording
        raise SlowpathError("The original fails on nearly all the rows of --inputs.", "Check that data.")


def _mismatch(expected: Calls, actual: Calls) -> str | None:
    found = (
        layout_mismatch(old, new, types_may_change=True) for old, new in zip(expected, actual, strict=True)
    )
    return next(filter(None, found), None)
