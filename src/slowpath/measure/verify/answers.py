"""What the original answers in one signature, and a rival's verdict against that."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from slowpath.graph.dataflow import is_classifier, outputs_fed_by_inputs
from slowpath.graph.view import Graph, is_float
from slowpath.measure.inputs import input_shapes
from slowpath.measure.inputs.edge_cases import (
    EdgeCase,
    at_the_timed_shapes,
    edge_cases,
    invalid_ids,
    large_streams,
    stream,
)
from slowpath.measure.inputs.files import rows_in
from slowpath.measure.inputs.port_map import PortMap
from slowpath.measure.inputs.workload import Workload
from slowpath.measure.runner import Arrays, Call, Runner
from slowpath.measure.verify.edge_cases import EdgeCases
from slowpath.measure.verify.outputs import EXACT, Expectation, Rounding, compare_outputs, distance
from slowpath.measure.verify.recording import Recording, Rival
from slowpath.measure.verify.state import USUAL, LongRun
from slowpath.results.errors import Rejected, WorkerDied
from slowpath.results.measurements import Outputs
from slowpath.results.wording import count

FEWEST_GIVEN = 8  # calls, however slow the model is
FEW_ROWS, MANY_ROWS = 4, 8


class Answers:
    """The original's outputs for one signature. The further ones are recorded when first needed."""

    def __init__(self, workload: Workload, ordinary: Recording, inputs: str, ports: PortMap | None) -> None:
        self.graph, self.ordinary, self._workload, self._ports = workload.graph, ordinary, workload, ports
        self._runner, self._inputs = ordinary.runner, inputs

    def terms(self, tolerance: float, rounding: Rounding | None) -> Expectation:
        terms = replace(expectation(self.graph, tolerance, self._inputs, rounding), coverage=self._coverage)
        return replace(terms, drift=self._drift) if rounding is Rounding.REQUANTIZED else terms

    @cached_property
    def _drift(self) -> dict[str, float]:
        """A quantized network amplifies one rounding step, whether a rewrite or another kernel took it."""
        zero_points, drift = expectation(self.graph, EXACT, "").zero_points, dict[str, float]()
        for old, new in zip(self.ordinary.outputs, self.ordinary.on_other_kernels, strict=False):
            for name in (name for name in old if old[name].shape == new[name].shape):
                error = distance(old[name], new[name], zero_points.get(name))
                drift[name] = max(drift.get(name, 0), error if error < 1 else 0)
        return drift

    @property
    def _coverage(self) -> str:
        workload, calls = self._workload, self.ordinary.calls
        if not workload.given or workload.given_rows is None:
            return ""
        given = {id(each) for each in (*workload.given, workload.call.feeds)}
        own = [each for each in calls if id(each.feeds) in given]
        rows = min(sum(rows_in(self.graph, each.feeds) for each in own), workload.given_rows)
        words = f"{rows:,} of {workload.given_rows:,} rows"
        if self.ordinary.refused:
            return f"{words} (the original fails on {count(len(self.ordinary.refused), 'call')} of them)"
        is_mixed = "generated" in self._inputs
        return f"{words} and {count(len(calls) - len(own), 'generated input')}" if is_mixed else words

    @property
    def small_call(self) -> Call:
        return self._small[0]

    @cached_property
    def _small(self) -> tuple[Call, Arrays]:
        """A call to vary, and its outputs. An ordinary one is best: a new shape may take a compilation."""
        workload, ordinary = self._workload, self.ordinary
        batch = workload.dynamic_batch
        few = workload.rows(slice(FEW_ROWS))
        if workload.given and batch and batch > MANY_ROWS and (not self._ports or self._ports.accepts(few)):
            with suppress(Rejected):
                return few, self._runner.replay([few])[0]
        at = 0 if workload.given else -1
        return ordinary.calls[at], ordinary.outputs[at]

    @cached_property
    def edge_cases(self) -> EdgeCases:
        cases = edge_cases(self._workload, self.small_call)
        if self.small_call.shapes != self._workload.shapes:
            cases += at_the_timed_shapes(self._workload)
            cases.sort(key=lambda each: (each.is_far, each.is_extreme))
        taken = [each for each in cases if not self._ports or self._ports.accepts(each.call)]
        return EdgeCases(self._runner, self.graph, taken, bool(self._workload.given))

    @cached_property
    def _refused(self) -> list[EdgeCase]:
        """The inputs that it has a check against."""
        invalid = invalid_ids(self.graph, self.small_call)
        given = [EdgeCase("a given input", call) for call in self.ordinary.refused[:FEWEST_GIVEN]]
        return [
            *given,
            *self.edge_cases.refused,
            *(each for each in invalid if not _takes(self._runner, each.call)),
        ]

    @cached_property
    def _long_run(self) -> LongRun:
        return LongRun(self._runner, self.graph, stream(self._workload, self.ordinary.calls))

    def dropped_check(self, other: Runner, ports: PortMap | None) -> str | None:
        """The name of an input that the original refuses and `other` answers."""
        for case in self._refused:
            if _takes(other, ports.for_second(case.call) if ports else case.call):
                return case.name
        return None

    def judge(self, rival: Rival) -> Outputs:
        ordinary, terms = self.ordinary, rival.terms
        expected = rival.read(ordinary.outputs)
        verdict = terms.scored or compare_outputs(
            expected, rival.replay(ordinary.calls), terms, lambda: ordinary.bounds(rival)
        )
        if verdict.verdict == "different":
            is_random = verdict.error is not None and (
                compare_outputs(expected, rival.read(self._runner.replay(ordinary.calls)), terms).verdict
                == "different"
            )
            reason = "the original answers one input in different ways"
            return Outputs("unproven", verdict.error, terms.tolerance, reason) if is_random else verdict
        verdict = self.edge_cases.check(rival, rival.read([self._small[1]])[0], verdict)
        if verdict.verdict == "different" or not self._runner.model.has_state:
            return verdict
        verdict = self._long_run.check(rival, verdict)
        if verdict.verdict == "different" or terms.rounding is not Rounding.COARSER or self._workload.given:
            return verdict
        return replace(verdict, caveats=(*verdict.caveats, *self._on_large_streams(rival)))

    def _on_large_streams(self, rival: Rival) -> Iterator[str]:
        """Caveats for a narrower result with state, whose user has not shown what its data is like."""
        past = []
        for name, calls in large_streams(self.graph, self.small_call, USUAL).items():
            with suppress(Rejected):
                error = LongRun(self._runner, self.graph, calls).worst_error(rival)
                past += [name] * (error > rival.terms.tolerance)
        if past:
            yield f"Over many calls in a row, it is past the tolerance on: {'; '.join(past)}."


def _takes(runner: Runner, call: Call) -> bool:
    try:
        runner.replay([call], goes_on=True)
    except Rejected:
        return False
    except WorkerDied:
        runner.restart()
        return False
    return True


def expectation(graph: Graph, tolerance: float, inputs: str, rounding: Rounding | None = None) -> Expectation:
    rounding = rounding or (Rounding.COARSER if tolerance > EXACT else Rounding.SAME)
    quantized = {
        name: each.quantization.zero_point for name, each in graph.outputs.items() if each.quantization
    }
    amounts = {name for name, each in graph.outputs.items() if is_float(each.dtype) or name in quantized}
    must_vary = frozenset(amounts & outputs_fed_by_inputs(graph))
    return Expectation(
        tolerance, inputs, must_vary, quantized, is_classifier(graph), False, graph.is_training, rounding
    )


def record(runner: Runner, workload: Workload, ports: PortMap | None = None) -> Answers:
    """On the given calls, or with the first group of further inputs that the original accepts."""
    graph, first = workload.graph, workload.call
    if given := [Call(graph.signature, feeds) for feeds in workload.given[1:]]:
        recording = Recording(runner, graph, [first], runner.replay([first]))
        recording.go_on([first, *(each for each in given if not ports or ports.accepts(each))], FEWEST_GIVEN)
        return Answers(workload, recording, "given", ports)
    for further, inputs in _further_inputs(workload):
        calls = [first, *further]
        if not ports or all(map(ports.accepts, further)):
            with suppress(Rejected):
                return Answers(workload, Recording(runner, graph, calls, runner.replay(calls)), inputs, ports)
    alone = Recording(runner, graph, [first], runner.replay([first]))
    return Answers(workload, alone, "given" if workload.given else "generated", ports)


def _further_inputs(workload: Workload) -> Iterator[tuple[list[Call], str]]:
    graph, shapes = workload.graph, workload.shapes
    batch, size = input_shapes.dynamic_sizes_in(graph, shapes)
    if workload.given and batch and batch > 1:
        half = batch // 2
        yield [workload.rows(slice(0, half)), workload.rows(slice(half, 2 * half))], "given"
    other_batch = 2 if batch == 3 else 3
    inputs = "given and generated" if workload.given else "generated"
    # Odd sizes catch the most, but a network that halves its input several times may refuse them.
    for scale in [0.6, 0.5, 2, 1] if size else [1]:
        others = input_shapes.resized(graph, shapes, other_batch, scale)
        yield [workload.generated(others, seed) for seed in (1, 2)], inputs
    yield [workload.generated(shapes, seed) for seed in (1, 2)], inputs
