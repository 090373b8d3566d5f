"""A model with state, over hundreds of calls: an error that three calls hide can add up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from slowpath.graph.view import Array, Graph
from slowpath.measure.runner import Arrays, Call, Runner
from slowpath.measure.verify.outputs import Expectation, distance, slices_off
from slowpath.measure.verify.recording import Recording, Rival
from slowpath.results.measurements import Outputs

FEWEST, USUAL, MOST = 32, 512, 4096  # calls; the most only while the error grows
WINDOWS = 8
GROWING = 0.4  # the power of the number of calls, from which an error counts as growing
HORIZON = 100  # times the calls that were made: how far a growing error is followed


class LongRun:
    """The original's answers to a stream of calls."""

    def __init__(self, runner: Runner, graph: Graph, stream: Sequence[Call]) -> None:
        self._runner, self._graph, self._stream = runner, graph, stream
        self._recordings: dict[int, Recording] = {}

    def check(self, rival: Rival, so_far: Outputs) -> Outputs:
        for length in (USUAL, MOST):
            recording = self._recorded(length)
            calls, expected = len(recording.calls), rival.read(recording.outputs)
            actual = rival.replay(recording.calls)
            errors = _by_window(expected, actual, rival.terms)
            if max(errors) <= so_far.tolerance and (
                words := _slices_off_at_the_end(recording, actual, rival)
            ):
                reason = f"its state drifts: {words} by call {calls:,}"
                return Outputs("different", float(errors[-1]), so_far.tolerance, reason)
            # Errors wander as they add up, so any rise earns the longer run, but only a steady one fails.
            power = _trend(errors) if length == USUAL else _steady_growth(errors)
            forecast = errors[-1] * HORIZON**power
            if max(*errors, forecast) <= so_far.tolerance:
                break
            drifts = [_by_window(expected, each, rival.terms) for each in recording.bounds(rival)]
            allowed = np.max([np.full(WINDOWS, so_far.tolerance), *drifts], axis=0)
            if (past := np.flatnonzero(errors > allowed)).size:
                error, call = float(errors[past[0]]), (past[0] + 1) * calls // WINDOWS
                reason = f"its state drifts: the outputs are off by {error:.1e} by call {call:,}"
                return Outputs("different", error if np.isfinite(error) else None, so_far.tolerance, reason)
            if forecast <= allowed[-1]:
                break
            if length == MOST:
                reason = (
                    f"its state drifts: the error is {errors[-1]:.1e} after {calls:,} calls, "
                    "and is growing toward the tolerance"
                )
                return Outputs("different", float(errors[-1]), so_far.tolerance, reason)
        if so_far.verdict != "equal":
            return so_far
        return replace(so_far, reason=f"{so_far.reason} and over {calls:,} calls in a row")

    def worst_error(self, rival: Rival) -> float:
        """Of any window, whatever the original's own sensitivity."""
        recording = self._recorded(USUAL)
        return float(
            _by_window(rival.read(recording.outputs), rival.replay(recording.calls), rival.terms).max()
        )

    def _recorded(self, length: int) -> Recording:
        """As many of `length` calls as there is time and memory for."""
        if length not in self._recordings:
            calls = list(islice(cycle(self._stream), length))
            first = calls[:FEWEST]
            recording = Recording(self._runner, self._graph, first, self._runner.replay(first))
            recording.go_on(calls, patience=3 if length == MOST else 1)
            self._recordings[length] = recording
        return self._recordings[length]


def _slices_off_at_the_end(recording: Recording, actual: Sequence[Arrays], rival: Rival) -> str | None:
    last = slice(-len(actual) // WINDOWS, None)
    expected, bounds = (
        rival.read(recording.outputs[last]),
        lambda: [each[last] for each in recording.bounds(rival)],
    )
    found = (slices_off(name, expected, actual[last], rival.terms, bounds) for name in expected[0])
    return next(filter(None, found), None)


def _by_window(expected: Sequence[Arrays], actual: Sequence[Arrays], terms: Expectation) -> Array:
    """The worst output's relative error in each part of the run."""

    def error(name: str, calls: Array) -> float:
        if any(expected[at][name].shape != actual[at][name].shape for at in calls):
            return np.inf
        old, new = (np.concatenate([side[at][name].ravel() for at in calls]) for side in (expected, actual))
        return float(
            np.nan_to_num(distance(old, new, terms.zero_points.get(name)), nan=np.inf, posinf=np.inf)
        )

    windows = np.array_split(np.arange(len(expected)), WINDOWS)
    return np.array([max((error(name, calls) for name in expected[0]), default=0.0) for calls in windows])


def _trend(errors: Array) -> float:
    """The power of the number of calls that best fits the error, or its growth at the end if that is more."""
    seen = np.flatnonzero(np.isfinite(errors) & (errors > 0))
    slope = np.polyfit(np.log(seen + 0.5), np.log(errors[seen]), 1)[0] if len(seen) > 1 else 0
    return max(min(1.0, float(slope)), _steady_growth(errors))


def _steady_growth(errors: Array) -> float:
    """The power of the number of calls that the error grows by, if it grows in every quarter of the run."""
    quarters = errors.reshape(4, -1).mean(1)
    if not (np.isfinite(quarters).all() and (np.diff(quarters) > 0).all()):
        return 0
    power = float(np.log(quarters[3] / quarters[2]) / np.log(7 / 5))
    return min(1.0, power) if power >= GROWING else 0
