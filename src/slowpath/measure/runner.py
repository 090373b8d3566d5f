"""One model, loaded in a worker."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slowpath.formats.model import Model
from slowpath.graph.view import Array
from slowpath.measure.pool import WorkerPool
from slowpath.processes.worker import Worker
from slowpath.results.errors import CannotLoad, CannotRun, Rejected
from slowpath.results.wording import listed
from slowpath.worker.protocol import load_arrays, save_arrays

Arrays = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Call:
    signature: str
    feeds: Arrays


def opened(pool: WorkerPool, model: Model) -> Model:
    """Loading some formats runs what is stored in them, and shows more of what a call would do."""
    _require_trust(pool, model)
    model = model.opened(pool.spare_worker, pool.new_path("traced"))
    _require_trust(pool, model)
    return model


def _require_trust(pool: WorkerPool, model: Model) -> None:
    if model.side_effects and not pool.options.trust:
        raise CannotRun(
            f"The model was not run, as it writes files or calls Python ({listed(model.side_effects)}).",
            "Add --trust if you know where it came from.",
        )


class Runner:
    """Has a process to itself, unless it is a live model or an op in isolation, given a worker to share."""

    def __init__(self, pool: WorkerPool, model: Model, shared: Worker | None = None) -> None:
        self.pool, self.model = pool, opened(pool, model)
        self._is_shared = shared is not None or pool.host is not None
        self.worker = shared or pool.take_worker()
        self.source = {**self.model.source(pool.new_path("runnable")), "xla": pool.settings.xla}
        self._inputs = self._slot = str(pool.new_path("inputs.npz"))
        self._exact: Runner | None = None
        self.load()

    def load(self) -> None:
        self._current: Call | None = None
        self._is_fresh = True
        try:
            self.loader: str = self.worker.ask(
                "load", "loading the model", slot=self._slot, source=self.source
            )
        except Rejected as error:
            raise CannotLoad(error.message, error.next_step, error.cause) from None

    def reset(self) -> None:
        """Back to the state that the model was saved in."""
        if self._exact:
            self._exact.reset()
        if self.model.keeps_state and not self._is_fresh:
            self.load()

    def restart(self) -> None:
        self.close()
        self.worker = self.pool.take_worker()
        self.load()

    def close(self) -> None:
        if self._exact:
            self._exact.close()
            self._exact = None
        if not self._is_shared:
            self.worker.close()
        elif self.worker.alive:
            self.worker.ask("unload", "unloading a model", slot=self._slot)

    def run(self, call: Call, for_proof: bool = False) -> tuple[Arrays, float]:
        """The outputs, and the milliseconds that this one call took.

        For a proof, a Keras model starts from the state that it came in, and trains without dropout.
        """
        if for_proof and self.worker.facts.get("tf32") and not (self.pool.settings.tf32 or self.pool.host):
            # TF32 alone would move the outputs by more than an exact rewrite may.
            exact = self.pool.variant(tf32=False)
            self._exact = self._exact or Runner(exact, self.model, shared=exact.spare_worker())
            return self._exact.run(call, for_proof)
        outputs = self.pool.new_path("outputs.npz")
        self._current, self._is_fresh = None, False
        save_arrays(self._inputs, call.feeds)
        request = {"signature": call.signature, "inputs": self._inputs, "outputs": str(outputs)}
        ms = self.worker.ask("call", "calling the model", slot=self._slot, for_proof=for_proof, **request)
        self._current = None if for_proof else call
        arrays = load_arrays(str(outputs))
        outputs.unlink()
        return arrays, ms

    def select(self, call: Call) -> None:
        """Make `call` the one that is timed, traced and inspected."""
        if self._current is not call:
            self.run(call)

    def time(self, calls: int) -> list[float]:
        return list(self.worker.ask("time", "timing the model", slot=self._slot, calls=calls))

    def processor_ms(self, calls: int) -> float:
        return float(self.worker.ask("processor_ms", "timing the model", slot=self._slot, calls=calls))

    def trace(self, calls: int) -> Any:
        folder = str(self.pool.new_path("trace"))
        return self.worker.ask("trace", "profiling the model", slot=self._slot, calls=calls, folder=folder)

    def partitions(self) -> Any:
        return self._inspect("partitions")

    def shapes(self) -> Any:
        assert self._current is not None
        return self._inspect("shapes", signature=self._current.signature, inputs=self._inputs)

    def export(self, folder: Path) -> None:
        self._inspect("export", folder=str(folder))

    def peak_mb(self) -> float | None:
        if self.pool.host:
            return None  # the process holds much else
        peak = self.worker.ask("peak_mb", "reading its memory use")
        return None if peak is None else round(float(peak), 1)

    def _inspect(self, question: str, **arguments: Any) -> Any:
        request = {"slot": self._slot, "question": question, "arguments": arguments}
        return self.worker.ask("inspect", f"reading the model's {question}", **request)
