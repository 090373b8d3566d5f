"""One job's workers, scratch folder and clock."""

from __future__ import annotations

import itertools
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slowpath.formats.model import Model
from slowpath.measure.timing.contention import Usage
from slowpath.processes.interpreters import choose_interpreter
from slowpath.processes.scratch import scratch_folder
from slowpath.processes.worker import Settings, Worker
from slowpath.results.errors import SlowpathError
from slowpath.results.options import Options, PathLike

if TYPE_CHECKING:
    from slowpath.backends.base import Backend

SLOWER_TO_TRAIN = 4  # compiling a training step can take minutes
FOR_CONVERTING = 10.0  # seconds, on top of the budget


@dataclass
class _Shared:
    backends: Mapping[str, Backend]
    scratch: Path
    deadline: float
    host: Worker | None
    numbers: Iterator[int] = field(default_factory=itertools.count)
    workers: list[Worker] = field(default_factory=list)
    spares: dict[Settings, list[Worker]] = field(default_factory=dict)
    usages: list[Usage] = field(default_factory=list)


def patience_for(options: Options) -> float:
    return (15 + 3 * options.budget) * (SLOWER_TO_TRAIN if options.train else 1)


@contextmanager
def open_pool(
    options: Options, backends: Mapping[str, Backend], runtime: str, host: Worker | None = None
) -> Iterator[WorkerPool]:
    """Leaving it, by any route, ends every worker and removes the scratch folder.

    A `host` holds a live model, and does all the work of its runtime.
    """
    settings = Settings(
        "", "", options.threads, options.device, patience=patience_for(options), verbose=options.verbose
    )
    with scratch_folder() as scratch:
        shared = _Shared(backends, scratch, time.monotonic() + options.budget, host)
        try:
            yield WorkerPool(options, settings, shared).for_runtime(runtime)
        finally:
            for worker in shared.workers:
                worker.close()


@dataclass
class WorkerPool:
    """Hands out workers with one set of settings."""

    options: Options
    settings: Settings
    _shared: _Shared

    def variant(self, **changes: Any) -> WorkerPool:
        """The same job, with workers of other settings."""
        return replace(self, settings=replace(self.settings, **changes))

    def on_python(self, python: PathLike | None) -> WorkerPool:
        moved = replace(self, options=replace(self.options, python=python))
        return moved.for_runtime(self.settings.runtime)

    def for_model(self, model: Model) -> WorkerPool:
        return self.for_runtime(model.runtime).variant(keras=model.keras)

    def for_runtime(self, runtime: str) -> WorkerPool:
        backend = self._shared.backends[runtime]
        moved = self.variant(runtime=runtime, package=backend.package, module=backend.worker_module)
        if moved.host:
            return moved.variant(interpreter=moved.host.settings.interpreter)
        return moved.variant(interpreter=choose_interpreter(self.options.python, backend.modules))

    def for_converting(self, runtime: str) -> WorkerPool:
        """With the runtime's own settings, and less patience: a converter that hangs costs one candidate."""
        plain = Settings("", "", patience=FOR_CONVERTING + self.options.budget, verbose=self.options.verbose)
        return replace(self, settings=plain).for_runtime(runtime)

    def outside_the_host(self) -> WorkerPool:
        """For what needs a process that started with other settings than a live model's."""
        return replace(self, _shared=replace(self._shared, host=None)).variant(keras=None)

    @property
    def backend(self) -> Backend:
        return self._shared.backends[self.settings.runtime]

    @property
    def host(self) -> Worker | None:
        host = self._shared.host
        return host if host and host.settings.runtime == self.settings.runtime else None

    @property
    def usages(self) -> list[Usage]:
        """One for each of the job's timings so far."""
        return self._shared.usages

    @property
    def seconds_left(self) -> float:
        return self._shared.deadline - time.monotonic()

    @property
    def runtime_version(self) -> str | None:
        """None until a worker has started."""
        return next((str(each.facts["version"]) for each in self._own_workers if each.is_ready), None)

    @property
    def facts(self) -> dict[str, Any]:
        started = next((each for each in self._own_workers if each.is_ready), None)
        return (started or self.spare_worker()).facts

    @property
    def _own_workers(self) -> list[Worker]:
        started = [each for each in self._shared.workers if each.settings == self.settings]
        return [self.host] if self.host else started

    def say(self, doing: str) -> None:
        if self.options.progress:
            self.options.progress(doing)

    def new_path(self, stem: str) -> Path:
        return self._shared.scratch / f"{next(self._shared.numbers)}-{stem}"

    def start_spares(self, count: int) -> None:
        """Importing TensorFlow takes seconds, so workers that will be needed do it side by side."""
        if self.host:
            return
        spares = [worker for worker in self._shared.spares.get(self.settings, []) if worker.alive]
        while len(spares) < count:
            spares.append(Worker(self.settings))
            self._shared.workers.append(spares[-1])
        self._shared.spares[self.settings] = spares

    def spare_worker(self) -> Worker:
        """A ready worker that stays in the pool."""
        if self.host:
            return self.host
        self.start_spares(1)
        self._wait_for_spares()
        return self._shared.spares[self.settings][0]

    def take_worker(self) -> Worker:
        self.spare_worker()
        return self.host or self._shared.spares[self.settings].pop(0)

    def any_worker(self) -> Worker:
        """For a job on files, which disturbs nothing that a worker holds."""
        running = [each for each in self._own_workers if each.alive]
        return running[0] if running else self.spare_worker()

    def with_own_litert(self, threads: int) -> WorkerPool:
        """slowpath's own, as a yardstick for the processor."""
        return replace(
            self, settings=Settings(sys.executable, "litert", threads, patience=self.settings.patience)
        )

    def _wait_for_spares(self) -> None:
        """All of them, so that no import runs during a measurement. The wait is not charged to the budget."""
        since = time.monotonic()
        for worker in [*itertools.chain(*self._shared.spares.values())]:
            try:
                device = worker.facts["device"]
            except SlowpathError:  # one runtime that cannot start must not hold up the others
                worker.close()
                self._shared.spares[worker.settings].remove(worker)
                if worker.settings == self.settings:
                    raise
                continue
            if device == "cpu" and worker.settings.device == "gpu":
                raise SlowpathError(
                    f"{worker.facts['runtime']} has no GPU to use here.",
                    "`slowpath env` may tell why. Leave out --device, or predict with --target.",
                )
        for worker in self._shared.spares[self.settings] if self.settings.device == "gpu" else ():
            self.backend.name_the_gpu(worker, self.new_path("probe"))
        self._shared.deadline += time.monotonic() - since


def start_spares_for(pools: Sequence[WorkerPool]) -> None:
    """One worker for each, all starting at once."""
    for pool in pools:
        pool.start_spares(sum(each.settings == pool.settings for each in pools))
