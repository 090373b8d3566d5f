"""Holding swapped Keras layers to the old ones, each alone."""

from __future__ import annotations

from slowpath.formats.keras.model import KerasModel
from slowpath.formats.model import Model
from slowpath.measure.loaded import LoadedModel
from slowpath.results.errors import Rejected
from slowpath.results.measurements import Outputs
from slowpath.results.wording import count


def with_swaps_alone(original: LoadedModel, candidate: Model, whole: Outputs) -> Outputs:
    """A first loss says nothing of gradients, and a model with constant outputs says nothing at all."""
    model, tolerance = original.model, whole.tolerance
    if not (isinstance(model, KerasModel) and isinstance(candidate, KerasModel) and candidate.swaps):
        return whole
    if whole.verdict == "different" or (whole.verdict == "equal" and not model.use.is_training):
        return whole
    request = {"origin": model.origin, "swaps": candidate.swaps}
    try:
        error = original.runner.worker.job("keras.swaps", "swap_error", "running a layer alone", **request)
    except Rejected as failure:
        return Outputs("unproven", None, tolerance, f"a new layer does not run alone: {failure.cause}")
    alone = f"the outputs and gradients of {count(len(candidate.swaps), 'new layer')} alone are"
    if error > tolerance:
        return Outputs("different", error, tolerance, f"{alone} off by {error:.1e}")
    rest = whole.reason if whole.verdict == "equal" else f"for the whole model, {whole.reason}"
    return Outputs("equal", max(error, whole.error or 0), tolerance, f"{alone} within {error:.1e}; {rest}")
