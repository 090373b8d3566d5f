"""Several ways of running a model, started side by side and fed the same inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from slowpath.backends.plans import Variation
from slowpath.formats.model import Model
from slowpath.graph.shapes import DEFAULT_BATCH, DEFAULT_SIZE, fill_dynamic
from slowpath.graph.view import Graph
from slowpath.job import Job
from slowpath.measure.inputs.port_map import PortMap
from slowpath.measure.inputs.workload import Request, Workload, establish
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.pool import WorkerPool, start_spares_for
from slowpath.measure.runner import Call, Runner
from slowpath.passes.base import PassContext
from slowpath.results.errors import CannotRun, Refusal


@dataclass
class Contender:
    """It ends up either `loaded` or with a `crash`."""

    name: str
    input: str
    variation: Variation
    loaded: LoadedModel | None = None
    crash: CannotRun | None = None
    stack: str = ""  # set when the contenders run on more than one

    @property
    def pool(self) -> WorkerPool:
        return self.variation.pool

    @property
    def stack_title(self) -> str:
        return "{runtime} {version}".format(**self.pool.facts)

    @property
    def label(self) -> str:
        return " in ".join(filter(None, (self.name, self.stack)))

    @contextmanager
    def may_crash(self) -> Iterator[None]:
        try:
            yield
        except (CannotRun, Refusal) as error:
            self.crash = error if isinstance(error, CannotRun) else CannotRun(str(error), "")


class Lineup:
    """Inputs are made for the job's own graph, and translated for each contender."""

    def __init__(self, job: Job, contenders: Sequence[Contender], with_outputs: bool) -> None:
        self._job, self.contenders, self.with_outputs = job, contenders, with_outputs

    def start(self) -> None:
        start_spares_for([each.pool for each in self.contenders])
        models: dict[int, Model] = {}
        runners: dict[int, Runner] = {}
        for index, each in enumerate(self.contenders):  # first, while the workers are free to convert
            with each.may_crash():
                models[index] = self._model_of(each)
        for index, model in models.items():
            with (each := self.contenders[index]).may_crash():
                each.pool.say(f"Loading {each.label}")
                runners[index] = Runner(each.pool, model)
        port_maps = {
            index: self._match(self._job.graph, self._graph_of(runner.model))
            for index, runner in runners.items()
        }
        request = self._shared_request(list(port_maps.values()))
        tried: dict[int, tuple[Runner, Workload]] = {}
        for index, ports in port_maps.items():
            with self.contenders[index].may_crash():
                workload = establish(runners[index], ports.second, _translated(request, ports))
                tried[index] = runners[index], workload
        if tried:
            self._agree_on_one_call(tried, port_maps)

    def _model_of(self, contender: Contender) -> Model:
        """A pass runs where the original can."""
        model, step, pool = self._job.model, contender.variation.step, contender.pool
        return step.run_or_keep(model, PassContext(pool.for_model(model))).model if step else model

    def _graph_of(self, model: Model) -> Graph:
        is_ambiguous = len(model.signatures) > 1 and self._job.graph.signature not in model.signatures
        return model.graph(self._job.options.signature) if is_ambiguous else model.graph_like(self._job.graph)

    def _match(self, first: Graph, second: Graph) -> PortMap:
        return PortMap.of(first, second, with_outputs=self.with_outputs)

    def _shared_request(self, port_maps: list[PortMap]) -> Request:
        """Where one model fixes a size that another leaves dynamic, all get that size."""
        request, graph = self._job.request, self._job.graph
        shapes = dict(request.shapes)
        for ports in port_maps:
            for name, shape in ports.shared_shapes().items():
                is_narrower = (
                    shape != graph.inputs[name].shape
                    or shape != ports.second.inputs[ports.inputs[name]].shape
                )
                if is_narrower and shape is not None and name not in shapes:
                    shapes[name] = fill_dynamic(shape, DEFAULT_BATCH, DEFAULT_SIZE)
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
            ports, contender = self._match(lead.graph, port_maps[index].second), self.contenders[index]
            call = lead.call if own is lead else ports.for_second(lead.call)
            workload = replace(
                own, call=call, positive=lead.positive, caveats=lead.caveats, chosen_batch=None
            )
            with contender.may_crash():
                runner.select(call)
                contender.loaded = LoadedModel(runner, workload)

    def drop_the_dead(self, error: CannotRun) -> bool:
        """After a failure in mid-run: whether it was one contender's worker that died."""
        dead = [each for each in self.contenders if each.loaded and not each.loaded.runner.worker.alive]
        for contender in dead:
            contender.loaded, contender.crash = None, error
        return bool(dead)


def _translated(request: Request, ports: PortMap) -> Request:
    samples = [ports.for_second(Call("", feeds)).feeds for feeds in request.samples]
    return Request(
        {ports.inputs[name]: sizes for name, sizes in request.shapes.items()}, samples, request.rows
    )
