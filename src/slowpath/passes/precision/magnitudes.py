"""How large and how small a model's values get in float32, and what float16 can hold."""

from __future__ import annotations

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from slowpath.graph.view import Array, Tensor
from slowpath.measure.loaded import LoadedModel
from slowpath.results.errors import CannotRun, Refusal
from slowpath.worker.litert.calibrator import magnitudes

LARGEST = 65504.0
SMALLEST_NORMAL = 2.0**-14  # a GPU may flush what is smaller to zero
SMALLEST = 2.0**-24
MOST_CALLS, MOST_BYTES, SECONDS = 256, 64e6, 3.0


@dataclass(frozen=True)
class Magnitudes:
    """Of a tensor's finite values. `least` and `quartile` leave out zeros, and are infinite if all are."""

    low: float
    high: float
    least: float
    quartile: float  # a quarter of the sizes are below it
    row_high: float  # the lowest of the rows' highest values, for what a softmax reads

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    def reach(self, sign: int) -> float:
        """How far the values go in that direction. Negative if all lie on the other side of zero."""
        return self.high if sign > 0 else -self.low


class Survey:
    """The magnitudes of computed tensors, as a run showed them, and of constants."""

    def __init__(self, seen: dict[Tensor, Magnitudes]) -> None:
        self._known: dict[Tensor, Magnitudes | None] = dict(seen)

    def of(self, tensor: Tensor) -> Magnitudes | None:
        """None for whole numbers, and for what could not be read."""
        if tensor not in self._known:
            values = _real_values(tensor)
            row = magnitudes(values.ravel()) if values is not None and values.size else None
            self._known[tensor] = Magnitudes(*row) if row else None
        return self._known[tensor]


def _real_values(tensor: Tensor) -> Array | None:
    """Of a float or quantized constant."""
    packed = tensor.packed
    if not tensor.is_constant or (values := packed.values) is None:
        return None
    if values.dtype.kind == "f":
        return values.astype(np.float32, copy=False)
    try:
        return packed.quantization.real(values) if packed.quantization else None
    except ValueError:  # its scales do not fit its shape
        return None


_surveys: WeakKeyDictionary[LoadedModel, Survey | None] = WeakKeyDictionary()


def survey_of(loaded: LoadedModel) -> Survey | None:
    """Made once for each model. None if it does not run with its tensors on show."""
    if loaded not in _surveys:
        _surveys[loaded] = _measured(loaded)
    return _surveys[loaded]


def _measured(loaded: LoadedModel) -> Survey | None:
    pool, calls = loaded.pool, loaded.workload.given or [loaded.workload.call.feeds]
    size = sum(each.nbytes for each in calls[0].values())
    calls = calls[: int(np.clip(MOST_BYTES / max(size, 1), 1, MOST_CALLS))]
    pool.say("Looking for values beyond float16")
    try:
        rows = loaded.model.survey(loaded.graph, calls, pool.spare_worker(), pool.new_path("survey"), SECONDS)
    except (CannotRun, Refusal):
        return None
    return Survey({tensor: Magnitudes(*row) for tensor, row in rows.items()})
