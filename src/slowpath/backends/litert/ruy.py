"""Ruy says nothing of its path, but the clock does: plain C++ is tens of times slower than the others."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from slowpath.formats.litert.model import LiteRTModel
from slowpath.formats.litert.model_builder import ModelBuilder
from slowpath.hardware.ruy import VARIABLE, mask_of, paths_of, vector_times
from slowpath.measure.pool import WorkerPool, start_spares_for
from slowpath.measure.runner import Call, Runner
from slowpath.results.errors import CannotLoad, CannotRun
from slowpath.results.machine import Machine, RuyTimes

SIDE, CALLS, TIMED_MS = 256, 3, 30
OUTPUT_SCALE = 2048.0  # keeps sums of SIDE products inside int8


def with_mask(pool: WorkerPool, mask: int) -> WorkerPool:
    return pool.variant(environment=(*pool.settings.environment, (VARIABLE, f"{mask:#x}")))


def time_ruy(pool: WorkerPool, machine: Machine) -> RuyTimes:
    """One int8 product outside XNNPACK: as things are set, as detected, and on each supported path."""
    pool.say("Timing ruy's paths")
    product, pool = _Product(pool.new_path("ruy.tflite")), pool.variant(xnnpack=False, threads=1)
    bits = {path.name: path.bit for path in paths_of(machine) if path.is_supported}
    unforced = [pool] if mask_of(machine) == 0 else [pool, with_mask(pool, 0)]
    pools = [*unforced, *(with_mask(pool, bit) for bit in bits.values())]
    start_spares_for(pools)
    times = list(map(product.time, pools))
    forced, yardstick = dict(zip(bits, times[len(unforced) :], strict=True)), {}
    if not vector_times(forced):  # the build has no such path, or numbers them otherwise
        own = pool.with_own_litert(1).variant(xnnpack=False)
        yardstick = {name: product.time(with_mask(own, bit)) for name, bit in bits.items()}
    return RuyTimes(ms=times[0], detected_ms=times[len(unforced) - 1], forced=forced, yardstick=yardstick)


class _Product:
    def __init__(self, path: Path) -> None:
        values, weights = np.random.default_rng(0).integers(-127, 128, (2, SIDE, SIDE), np.int8)
        builder = ModelBuilder()
        x = builder.tensor("x", (SIDE, SIDE), "int8", 1.0)
        y = builder.tensor("y", (SIDE, SIDE), "int8", OUTPUT_SCALE)
        inputs = [x, builder.constant(weights, 1.0), builder.constant(np.zeros(SIDE, np.int32), 1.0)]
        builder.int8_product(inputs, y)
        self._model = LiteRTModel(builder.write(path, [x], [y]))
        self._call = Call(self._model.graph().signature, {"x": values})
        self._expected = np.clip(values.astype(int) @ weights.T / OUTPUT_SCALE, -128, 127)

    def time(self, pool: WorkerPool) -> float | None:
        """The best call, in a worker of its own. A path that was left out of a build may compute nothing."""
        try:
            runner = Runner(pool, self._model)
            runner.worker.ask("leave_no_core_file", "preparing for a crash")
            outputs, first_ms = runner.run(self._call)
            ms = min(runner.time(CALLS + min(100, int(TIMED_MS / first_ms))))
        except CannotLoad:
            raise
        except CannotRun:
            return None
        runner.close()
        return ms if np.abs(outputs["y"] - self._expected).max() <= 1.5 else None
