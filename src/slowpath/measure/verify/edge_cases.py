"""Holding a model to the original on edge cases, as far as the original is itself finite and steady there."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from slowpath.graph.view import Array, Graph
from slowpath.measure.inputs.edge_cases import EdgeCase
from slowpath.measure.runner import Arrays, Call, Runner
from slowpath.measure.verify.outputs import (
    EXACT,
    Calls,
    Expectation,
    Rounding,
    gap_and_size,
    is_amount,
    slices_off,
)
from slowpath.measure.verify.recording import Recording, Rival
from slowpath.results.errors import Rejected, WorkerDied
from slowpath.results.measurements import Outputs
from slowpath.results.wording import count, shape_text

SHARE_OF_BUDGET, FEWEST = 1 / 4, 4  # after which a slow original gets no more of them
FOR_REDRAWS = 0.5  # seconds
ROUGH_MARGIN = 2  # a 16-bit error that is near the tolerance on ordinary inputs varies by this much
SILENT_OUTPUT = 1e-3  # of its usual size: what an output of all zeros is compared with


@dataclass(frozen=True)
class Fault:
    words: str
    error: float | None = None  # None if there is no number to compare


class EdgeCases:
    """The original's answers to them. `refused` are those that it has a check against."""

    def __init__(self, runner: Runner, graph: Graph, cases: Sequence[EdgeCase], is_given: bool) -> None:
        self.recorded: list[tuple[EdgeCase, Recording]] = []
        self.refused: list[EdgeCase] = []
        self._has_state, self._is_given = runner.model.has_state, is_given
        started, seconds = time.monotonic(), SHARE_OF_BUDGET * runner.pool.options.budget
        history: list[Call] = []
        is_in_step = False  # the runner's state is what `history` leads to
        for case in cases:
            spent = time.monotonic() - started
            if len(self.recorded) >= FEWEST and spent > (FOR_REDRAWS if case.is_redrawn else seconds):
                continue
            try:
                if is_in_step or not self._has_state:
                    outputs = runner.replay([case.call], goes_on=True)
                else:
                    outputs = runner.replay([*history, case.call])[-1:]
            except (Rejected, WorkerDied) as error:
                is_in_step = False
                if isinstance(error, WorkerDied):
                    runner.restart()
                elif case.is_made_up:
                    self.refused.append(case)
                continue
            self.recorded.append(
                (case, Recording(runner, graph, [case.call], outputs, [*history], case.is_tiny))
            )
            history += [case.call] * self._has_state
            is_in_step = True

    def check(self, rival: Rival, usual: Arrays, so_far: Outputs) -> Outputs:
        """`usual` is the original's output for the call that they vary. `so_far` is the verdict till now."""
        terms, excused = rival.terms, list[tuple[EdgeCase, Fault]]()
        for number, (case, recording) in enumerate(self.recorded):
            fault = remark = None
            try:
                [actual] = rival.replay(recording.calls, goes_on=bool(number) or not self._has_state)
            except Rejected as error:
                fault, error_seen = Fault(f"the result fails ({error.cause})"), 0.0
            else:
                pair = _Pair(rival.read(recording.outputs)[0], actual, usual, case.is_partly_silent, terms)
                fault, error_seen = pair.fault(cache(partial(recording.bounds, rival)))
                # Rounding that is no fault of the rewrite's is still news to whoever has such data.
                remark = pair.fault(None)[0] if terms.rounding is Rounding.COARSER and not fault else None
            if fault and self._is_fatal(case, fault, terms):
                is_guess = case.is_made_up and not self._is_given
                reason = (
                    f"{fault.words} on {case.name}"
                    + "; with --inputs, only data like yours counts" * is_guess
                )
                return Outputs("different", fault.error, so_far.tolerance, reason)
            excused += [(case, each) for each in (fault, remark) if each]
            so_far = replace(so_far, lossy=so_far.lossy or (error_seen > EXACT and not terms.is_rough))
        return self._summed_up(so_far, excused)

    def _is_fatal(self, case: EdgeCase, fault: Fault, terms: Expectation) -> bool:
        if case.is_far or (terms.is_rough and case.is_extreme):
            return False
        if fault.error is None or not terms.is_rough:
            return True
        if terms.scored:  # the user's measure is not this one
            return False
        # The error may be the original's own. And a tolerance that came with data is meant for such data.
        return terms.rounding is Rounding.COARSER and not (self._is_given and case.is_made_up)

    def _summed_up(self, outputs: Outputs, excused: Sequence[tuple[EdgeCase, Fault]]) -> Outputs:
        failed = dict.fromkeys(case.name for case, _ in excused)
        held = len({case.name for case, _ in self.recorded}) - len(failed)
        if outputs.verdict == "equal" and held:
            outputs = replace(outputs, reason=f"{outputs.reason}, and it holds on {count(held, 'edge case')}")
        if not excused:
            return outputs
        case, fault = max(excused, key=lambda each: np.inf if each[1].error is None else each[1].error)
        others = [name for name in failed if name != case.name]
        also = f" It is past the tolerance too on: {'; '.join(others)}." if others else ""
        caveat = (
            f"Away from the given data, {fault.words} on {case.name}.{also}"
            if self._is_given
            else f"The error depends on the data: {fault.words} on {case.name}.{also} --inputs checks yours."
        )
        return replace(outputs, caveats=(*outputs.caveats, caveat))


@dataclass(frozen=True)
class _Pair:
    """Both sides' outputs on one case."""

    expected: Arrays
    actual: Arrays
    usual: Arrays
    is_partly_silent: bool
    terms: Expectation

    def fault(self, bounds: Callable[[], Sequence[Calls]] | None) -> tuple[Fault | None, float]:
        """With the worst error within the tolerance. Without `bounds`, nothing else is allowed."""
        worst = 0.0
        for name, old in self.expected.items():
            if old.shape == self.actual[name].shape and np.array_equal(old, self.actual[name]):
                continue
            fault, error = self._as_a_whole(name, bounds)
            worst = max(worst, error)
            if not fault and old.shape == self.actual[name].shape and not (bounds and self.terms.is_rough):
                usual = self.usual[name] if bounds or self.is_partly_silent else None
                words = slices_off(name, [self.expected], [self.actual], self.terms, bounds or tuple, usual)
                fault = Fault(words, error) if words else None
            if fault:
                return fault, worst
        return None, worst

    def _as_a_whole(
        self, name: str, bounds: Callable[[], Sequence[Calls]] | None
    ) -> tuple[Fault | None, float]:
        old, new, terms = self.expected[name], self.actual[name], self.terms
        zero_point = terms.zero_points.get(name)

        def steady() -> list[Array] | None:
            """None if even the original's shape changes with the last bits of its input."""
            others = [each[name] for [each] in bounds()] if bounds else []
            return others if all(each.shape == old.shape for each in others) else None

        if old.shape != new.shape:
            words = f"output {name} is {shape_text(new.shape)}, not {shape_text(old.shape)},"
            return (None if steady() is None else Fault(words)), 0
        if old.dtype.kind in "fc" and (lost := np.isfinite(old) & ~np.isfinite(new)).any():
            is_ours = (others := steady()) is not None and all(
                np.isfinite(each[lost]).all() for each in others
            )
            return (Fault(f"output {name} is not finite") if is_ours else None), 0
        gap, size = gap_and_size(old, new, zero_point)
        usual = _typical_size(self.usual[name], zero_point) * old.size**0.5
        size = max(size, usual) if terms.is_rough and bounds else size or SILENT_OUTPUT * usual
        error = gap / size if size else float(gap > 0)
        if error <= terms.allowed(name) * (ROUGH_MARGIN if terms.is_rough else 1):
            return None, error
        margin = 1 if old.dtype.kind in "fc" else 4  # the bounds of floats are amplified already
        is_ours = (others := steady()) is not None and all(
            gap > margin * gap_and_size(old, each, zero_point)[0] for each in others
        )
        return (Fault(f"output {name} is off by {error:.1e}", error) if is_ours else None), 0


def _typical_size(values: Array, zero_point: int | None) -> float:
    """The root mean square of an amount."""
    is_measurable = values.size and is_amount(values, zero_point)
    return gap_and_size(values, values, zero_point)[1] / values.size**0.5 if is_measurable else 0
