"""One job's workers, scratch folder and clock."""

from __future__ import annotations

import itertools
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import TracebackType

from slowpath.processes.interpreters import choose_interpreter
from slowpath.processes.worker import Settings, Worker
from slowpath.results.errors import SlowpathError
from slowpath.results.options import Options


class Bench:
    """Leaving it, by any route, ends every worker and removes the scratch folder."""

    def __init__(self, options: Options, runtime: str) -> None:
        self.options = options
        self.settings = Settings(
            interpreter=choose_interpreter(options.python, runtime),
            runtime=runtime,
            threads=options.threads,
            device=options.device,
            patience=15 + 3 * options.budget,
            verbose=options.verbose,
        )
        self.known_version: str | None = None
        self._workers: list[Worker] = []
        self._spares: list[Worker] = []
        self._numbers = itertools.count()
        self._scratch = tempfile.TemporaryDirectory(prefix="slowpath-", ignore_cleanup_errors=True)
        self._started = time.monotonic()

    def __enter__(self) -> Bench:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for worker in self._workers:
            worker.close()
        self._scratch.cleanup()

    @property
    def seconds_left(self) -> float:
        return self.options.budget - (time.monotonic() - self._started)

    def say(self, doing: str) -> None:
        if self.options.progress:
            self.options.progress(doing)

    def new_path(self, stem: str) -> Path:
        return Path(self._scratch.name, f"{next(self._numbers)}-{stem}")

    def start_spares(self, count: int) -> None:
        """Importing TensorFlow takes seconds, so workers that will be needed do it side by side."""
        self._spares += [self._start(self.settings) for _ in range(count - len(self._spares))]

    def spare_worker(self) -> Worker:
        """A ready worker that stays in the pool."""
        self._spares = [worker for worker in self._spares if worker.alive]
        self.start_spares(1)
        self._wait_for_spares()
        return self._spares[0]

    def any_worker(self) -> Worker:
        """For a job on files, which disturbs nothing that a worker holds."""
        running = [each for each in self._workers if each.alive and each.settings is self.settings]
        return running[0] if running else self.spare_worker()

    def take_worker(self) -> Worker:
        self.spare_worker()
        return self._spares.pop(0)

    def own_litert_worker(self, threads: int) -> Worker:
        return self._start(
            replace(self.settings, interpreter=sys.executable, runtime="litert", threads=threads)
        )

    def _start(self, settings: Settings) -> Worker:
        self._workers.append(Worker(settings))
        return self._workers[-1]

    def _wait_for_spares(self) -> None:
        """All of them, so that no import runs during a measurement. The wait is not charged to the budget."""
        since = time.monotonic()
        for worker in self._spares:
            self.known_version = worker.facts["version"]
            if worker.facts["device"] == "cpu" and self.options.device == "gpu":
                raise SlowpathError(
                    f"{worker.facts['runtime']} has no GPU to use here.",
                    "Leave out --device, or use --device cpu.",
                )
        self._started += time.monotonic() - since
