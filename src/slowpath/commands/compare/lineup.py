"""Several ways of running a model, started side by side, fed the same inputs, and raced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from slowpath.backends.tensorflow.switches import Setup
from slowpath.formats.keras.model import KerasModel
from slowpath.formats.model import Model
from slowpath.graph.shapes import DEFAULT_BATCH, DEFAULT_SIZE, fill_free_sizes
from slowpath.graph.view import HALF_TYPES, Graph
from slowpath.job import Job
from slowpath.measure.inputs.port_map import PortMap
from slowpath.measure.inputs.workload import Request, Workload, establish
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.pool import start_spares_for
from slowpath.measure.profile.blame import blame
from slowpath.measure.runner import Call, Runner
from slowpath.measure.timing.clock import Pair, confirmed_race, full_budget
from slowpath.measure.verify.outputs import EXACT, PRECISION_CHANGE
from slowpath.measure.verify.reference import Reference
from slowpath.results.comparison import Blame
from slowpath.results.errors import CannotRun, Refusal
from slowpath.results.measurements import Outputs, Speedup


@dataclass
class Entrant:
    """It ends up with either `whole` or `crash`."""

    name: str
    input: str
    setup: Setup
    whole: LoadedModel | None = None
    crash: CannotRun | None = None
    stack: str = ""  # set when the entrants run on more than one

    @property
    def facts(self) -> dict[str, Any]:
        return self.setup.pool.facts

    @property
    def stack_title(self) -> str:
        return f"{self.facts['runtime']} {self.facts['version']}"

    @property
    def label(self) -> str:
        return " in ".join(filter(None, (self.name, self.stack)))


class Contest:
    """Inputs are made for the job's own graph, and translated for each entrant."""

    def __init__(self, job: Job, entrants: Sequence[Entrant], verify: bool) -> None:
        self._job, self.entrants, self._verify = job, entrants, verify

    def start(self) -> None:
        start_spares_for([entrant.setup.pool for entrant in self.entrants])
        models: dict[int, Model] = {}
        runners: dict[int, Runner] = {}
        for index, entrant in enumerate(self.entrants):
            try:
                models[index] = entrant.setup.model()
                if isinstance(models[index], KerasModel):  # its inputs and outputs come from its trace
                    runners[index] = Runner(entrant.setup.pool, models[index])
                    models[index] = runners[index].model
            except (CannotRun, Refusal) as error:
                models.pop(index, None)
                entrant.crash = error if isinstance(error, CannotRun) else CannotRun(str(error), "")
        port_maps = {
            index: self._match(self._job.graph, self.graph_of(model)) for index, model in models.items()
        }
        request = self._shared_request(list(port_maps.values()))

        tried: dict[int, tuple[Runner, Workload]] = {}
        for index, model in models.items():
            entrant = self.entrants[index]
            entrant.setup.pool.say(f"Loading {entrant.label}")
            try:
                runner = runners.get(index) or Runner(entrant.setup.pool, model)
                tried[index] = (
                    runner,
                    establish(runner, port_maps[index].second, _translated(request, port_maps[index])),
                )
            except CannotRun as error:
                entrant.crash = error
        if tried:
            self._agree_on_one_call(tried, port_maps)

    def graph_of(self, model: Model) -> Graph:
        """A converted file has one signature, whatever the original called it."""
        wanted = self._job.graph.signature
        if wanted in model.signatures:
            return model.graph(wanted)
        return model.graph(self._job.options.signature if len(model.signatures) > 1 else None)

    def _match(self, first: Graph, second: Graph) -> PortMap:
        return PortMap.of(first, second, with_outputs=self._verify)

    def _shared_request(self, port_maps: list[PortMap]) -> Request:
        """Where one model fixes a size that another leaves free, all get that size."""
        request, graph = self._job.request, self._job.graph
        shapes = dict(request.shapes)
        for ports in port_maps:
            for name, shape in ports.shared_shapes().items():
                is_narrower = (
                    shape != graph.inputs[name].shape
                    or shape != ports.second.inputs[ports.inputs[name]].shape
                )
                if is_narrower and shape is not None and name not in shapes:
                    shapes[name] = fill_free_sizes(shape, DEFAULT_BATCH, DEFAULT_SIZE)
            for feeds in request.samples or [{}]:
                ports.require(request.shapes | {name: array.shape for name, array in feeds.items()})
        return request if request.samples else Request(shapes)

    def _agree_on_one_call(
        self, tried: dict[int, tuple[Runner, Workload]], port_maps: dict[int, PortMap]
    ) -> None:
        """Each side was fitted to the budget alone; the smallest batch among them serves all."""
        chosen = [workload for _, workload in tried.values() if workload.chosen_batch]
        lead = (
            min(chosen, key=lambda each: each.chosen_batch or 0) if chosen else next(iter(tried.values()))[1]
        )
        for index, (runner, own) in tried.items():
            ports, entrant = self._match(lead.graph, port_maps[index].second), self.entrants[index]
            call = lead.call if own is lead else ports.for_second(lead.call)
            workload = replace(
                own, call=call, positive=lead.positive, caveats=lead.caveats, chosen_batch=None
            )
            try:
                runner.select(call)
                entrant.whole = LoadedModel(runner, workload)
            except CannotRun as error:
                entrant.crash = error

    def outputs(self, pair: Pair) -> Outputs | None:
        first, second = (self.entrants[index].whole for index in pair)
        if not (self._verify and first and second):
            return None
        first.pool.say("Comparing the outputs")
        ports, tolerance = self._match(first.graph, second.graph), self._job.options.tolerance
        if tolerance is None:
            rounds = second.pool.settings.tf32 or second.pool.settings.amp
            is_exact = not rounds and _is_plain_float(first.graph) and _is_plain_float(second.graph)
            tolerance = EXACT if is_exact else PRECISION_CHANGE
        return Reference(first.runner, first.workload, ports).check_matched(second.runner, ports, tolerance)

    def race(self, pairs: Sequence[Pair], is_settled: Callable[[Speedup], bool]) -> dict[Pair, Speedup]:
        """All the entrants in one race, so that every ratio comes from the same minutes."""
        wholes = {index: each.whole for index, each in enumerate(self.entrants) if each.whole}
        places = {index: place for place, index in enumerate(wholes)}
        runnable = [pair for pair in pairs if set(pair) <= set(wholes)]
        if not runnable:
            return {}
        first = next(iter(wholes.values()))
        first.pool.say("Timing the sides")
        effort = full_budget(first.runner)
        effort = replace(effort, at_most=2 * effort.at_most, is_settled=is_settled)
        by_place = [(places[before], places[after]) for before, after in runnable]
        timings, speedups = confirmed_race([each.side for each in wholes.values()], by_place, effort)
        for whole, timing in zip(wholes.values(), timings, strict=True):
            whole.note_time(timing)
        return dict(zip(runnable, speedups, strict=True))

    def drop_the_dead(self, error: CannotRun) -> bool:
        """After a failure in mid-run: whether it was one entrant's worker that died."""
        dead = [each for each in self.entrants if each.whole and not each.whole.runner.worker.alive]
        for entrant in dead:
            entrant.whole, entrant.crash = None, error
        return bool(dead)

    def blame(self, pair: Pair, speedup: Speedup) -> tuple[Blame, ...]:
        before, after = (whole.profile if (whole := self.entrants[index].whole) else None for index in pair)
        if not (before and after):
            return ()
        if speedup.effect == "faster":
            return blame(before, speedup.before_ms, after, speedup.after_ms)
        return blame(after, speedup.after_ms, before, speedup.before_ms) if speedup.effect == "slower" else ()


def _translated(request: Request, ports: PortMap) -> Request:
    samples = [ports.for_second(Call("", feeds)).feeds for feeds in request.samples]
    return Request({ports.inputs[name]: sizes for name, sizes in request.shapes.items()}, samples)


def _is_plain_float(graph: Graph) -> bool:
    tensors = (each for op in graph.ops for each in (*op.inputs, *op.outputs))
    return not any(each.dtype in HALF_TYPES or each.quantization for each in tensors)
