"""Holding a rewritten model to the original: every signature, several inputs, more than one size."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from slowpath.formats.model import Model
from slowpath.graph.dataflow import is_classifier, outputs_fed_by_inputs
from slowpath.graph.view import Graph, Tensor, is_float
from slowpath.measure.inputs import input_shapes
from slowpath.measure.inputs.port_map import PortMap
from slowpath.measure.inputs.workload import Request, Workload, establish
from slowpath.measure.runner import Arrays, Call, Runner
from slowpath.measure.verify.outputs import Expectation, compare_outputs
from slowpath.results.errors import CannotRun, Rejected, WorkerDied
from slowpath.results.measurements import Outputs

SEVERITY = {"equal": 0, "unproven": 1, "different": 2}
SHAPES_OF_ANY_RANK = ((4, 8), (4,), (), (1, 32, 32, 3))


@dataclass(frozen=True)
class Answers:
    """The original's outputs for one signature, from a fresh instance."""

    graph: Graph
    calls: list[Call]
    outputs: list[Arrays]
    inputs: str


class Reference:
    """What the original answers. `skipped` says, by signature, why one could not be called.

    With a `ports`, it is for another model and not a rewritten one: one signature, at shapes that both take.
    """

    def __init__(self, runner: Runner, workload: Workload, ports: PortMap | None = None) -> None:
        self._runner = runner
        self._answers = [_answer(runner, workload, ports)]
        self.skipped: dict[str, str] = {}
        self._uncalled: dict[str, str] = {}
        for name in [] if ports else runner.model.signatures:
            if name != workload.graph.signature:
                self._add_signature(runner.model.graph(name), workload)

    def _add_signature(self, graph: Graph, main: Workload) -> None:
        failures = []
        for way in _ways_to_call(self._runner, graph, main):
            try:
                self._answers.append(_answer(self._runner, way()))
                return
            except WorkerDied:
                raise
            except CannotRun as error:
                failures.append(error.message)
        self.skipped[graph.signature] = self._uncalled[graph.signature] = failures[0]

    def check(self, candidate: Runner, tolerance: float, types_may_change: bool = False) -> Outputs:
        original = self._runner.model
        mismatch = interface_mismatch(original, candidate.model, types_may_change)
        if mismatch := mismatch or candidate.model.lost_from(original):
            return Outputs("different", None, tolerance, mismatch)
        if candidate.loader != self._runner.loader:
            return Outputs("different", None, tolerance, f"{self._runner.loader} no longer loads it")
        try:
            main, *others = (
                self._judge(
                    each,
                    _replay(candidate, each.calls),
                    replace(
                        expectation(each.graph, tolerance, each.inputs), types_may_change=types_may_change
                    ),
                )
                for each in self._answers
            )
        except CannotRun as error:
            if not self._runner.worker.alive:
                raise
            return Outputs(
                "different", None, tolerance, f"the rewritten model does not run. {error.message.rstrip('.')}"
            )
        for answers, verdict in zip(self._answers[1:], others, strict=True):
            if verdict.verdict == "different":
                return replace(verdict, reason=f"in signature {answers.graph.signature}, {verdict.reason}")
            if verdict.verdict == "unproven":
                self.skipped[answers.graph.signature] = verdict.reason + "."
        for name, why in self._uncalled.items():
            if main.verdict == "equal" and _outline(original.graph(name)) != _outline(
                candidate.model.graph(name)
            ):
                reason = f"signature {name} changes too, and could not be called. {why.rstrip('.')}"
                return replace(main, verdict="unproven", reason=reason)
        return main

    def replay_on(self, runner: Runner) -> None:
        """Make every call of the proof, for a model that reports by failing."""
        for answers in self._answers:
            _replay(runner, answers.calls)

    def check_matched(self, other: Runner, ports: PortMap, tolerance: float) -> Outputs:
        [answers] = self._answers
        try:
            actual = _replay(other, [ports.for_second(call) for call in answers.calls])
        except Rejected as error:
            return Outputs(
                "different", None, tolerance, f"only the first takes every input. {error.message.rstrip('.')}"
            )
        terms = expectation(answers.graph, tolerance, answers.inputs)
        terms = replace(terms, types_may_change=True, zero_points={})
        return self._judge(answers, list(map(ports.from_second, actual)), terms, ports.from_first)

    def _judge(
        self,
        answers: Answers,
        actual: list[Arrays],
        terms: Expectation,
        read: Callable[[Arrays], Arrays] = dict,
    ) -> Outputs:
        """`read` turns the original's outputs into the form that `actual` has."""
        expected, tolerance = list(map(read, answers.outputs)), terms.tolerance
        verdict = compare_outputs(expected, actual, terms)
        if verdict.verdict == "different" and verdict.error is not None:
            again = compare_outputs(expected, list(map(read, _replay(self._runner, answers.calls))), terms)
            if again.verdict == "different":
                return Outputs(
                    "unproven", verdict.error, tolerance, "the original answers one input in different ways"
                )
        return verdict


def expectation(graph: Graph, tolerance: float, inputs: str) -> Expectation:
    quantized = {
        name: each.quantization.zero_point for name, each in graph.outputs.items() if each.quantization
    }
    amounts = {name for name, each in graph.outputs.items() if is_float(each.dtype) or name in quantized}
    must_vary = frozenset(amounts & outputs_fed_by_inputs(graph))
    is_training = bool(graph.network and graph.network.is_training)
    return Expectation(tolerance, inputs, must_vary, quantized, is_classifier(graph), is_loss=is_training)


def worst_of(verdicts: list[Outputs]) -> Outputs:
    return max(verdicts, key=lambda each: (SEVERITY[each.verdict], each.error or 0))


def interface_mismatch(original: Model, candidate: Model, types_may_change: bool = False) -> str | None:
    if original.signatures != candidate.signatures:
        return f"the signatures are {candidate.signatures}, not {original.signatures}"
    for name in original.signatures:
        before, after = original.graph(name), candidate.graph(name)
        if _layout(before.inputs, types_may_change) != _layout(after.inputs, types_may_change):
            return f"the inputs of signature {name} changed"
        old, new = (_layout(graph.outputs, types_may_change) for graph in (before, after))
        if {key: value[0] for key, value in old.items()} != {key: value[0] for key, value in new.items()}:
            return f"the outputs of signature {name} changed"
    return None


def _layout(tensors: dict[str, Tensor], widened: bool = False) -> dict[str, tuple[str, object]]:
    return {
        name: ("float32" if widened and is_float(each.dtype) else each.dtype, each.shape)
        for name, each in tensors.items()
    }


def _outline(graph: Graph) -> list[tuple[object, ...]]:
    return [(op.type, op.dtype, bool(op.compiled_in), [each.shape for each in op.inputs]) for op in graph.ops]


def _ways_to_call(runner: Runner, graph: Graph, main: Workload) -> Iterator[Callable[[], Workload]]:
    """For a signature that the user's flags do not describe. Any call will do, as none is timed."""
    if _layout(graph.inputs) == _layout(main.graph.inputs):
        yield partial(replace, main, graph=graph, call=Call(graph.signature, main.call.feeds))
    yield partial(establish, runner, graph, Request())
    if unranked := [name for name, each in graph.inputs.items() if each.shape is None]:
        for shape in SHAPES_OF_ANY_RANK:
            yield partial(establish, runner, graph, Request(shapes=dict.fromkeys(unranked, shape)))


def _replay(runner: Runner, calls: list[Call]) -> list[Arrays]:
    runner.reset()
    return [runner.run(call, for_proof=True)[0] for call in calls]


def _answer(runner: Runner, workload: Workload, ports: PortMap | None = None) -> Answers:
    """Keeps the first group of further inputs that the original accepts."""
    for further, inputs in _further_inputs(workload):
        calls = [workload.call, *further]
        if ports and not all(map(ports.accepts, further)):
            continue
        try:
            return Answers(workload.graph, calls, _replay(runner, calls), inputs)
        except Rejected:
            continue
    inputs = "given" if workload.given else "generated"
    return Answers(workload.graph, [workload.call], _replay(runner, [workload.call]), inputs)


def _further_inputs(workload: Workload) -> Iterator[tuple[list[Call], str]]:
    graph, shapes = workload.graph, workload.shapes
    batch, size = input_shapes.dynamic_sizes_in(graph, shapes)
    if len(workload.given) > 1:
        yield [Call(graph.signature, feeds) for feeds in workload.given[1:]], "given"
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
