"""A SavedModel's first request, in a session as in TF Serving, and the file that warms it up."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from slowpath.formats.tensorflow.saved_model import SavedModel
from slowpath.formats.tensorflow.warm_up import has_warm_up, is_dense
from slowpath.measure.loaded import LoadedModel
from slowpath.results.measurements import FirstRequest
from slowpath.worker.protocol import save_arrays


def lacks_warm_up(loaded: LoadedModel) -> bool:
    return isinstance(loaded.model, SavedModel) and not has_warm_up(loaded.model.path)


def why_no_warm_up(loaded: LoadedModel) -> str | None:
    """Why no request may be made up for it. TF Serving does not load a model whose warm-up fails."""
    model = loaded.model
    assert isinstance(model, SavedModel)
    if model.keeps_state or model.side_effects:
        return "A warm-up request would change the model's state or have side effects."
    if not is_dense(model, loaded.graph.signature):
        return "TF Serving's Predict takes dense tensors, and this signature has sparse or ragged ones."
    return None


def time_first_request(loaded: LoadedModel, warm_up: Path | None = None) -> FirstRequest | None:
    """In a new session of a process that has run the model, so that TensorFlow's own start is left out."""
    if not lacks_warm_up(loaded):
        return None
    loaded.pool.say("Timing the first request")
    file = str(warm_up) if warm_up else None
    times = loaded.runner.worker.task(
        "first_request", "timing the first request", **_request(loaded), warm_up=file
    )
    return FirstRequest(*times)


def write_warm_up(loaded: LoadedModel, signatures: Sequence[str]) -> Path:
    """One request for each signature, all with the inputs that the first request is timed with."""
    path, request = loaded.pool.new_path("warm-up"), _request(loaded)
    del request["signature"]
    loaded.runner.worker.job(
        "tensorflow.warm_up", "write", "writing the warm-up", **request, signatures=signatures, path=str(path)
    )
    return path


def _request(loaded: LoadedModel) -> dict[str, Any]:
    """One sample, unless the file or the user set the batch."""
    call, inputs = loaded.workload.at_batch_1() or loaded.workload.call, loaded.pool.new_path("request.npz")
    save_arrays(str(inputs), call.feeds)
    source = loaded.model.source(loaded.pool.new_path("runnable"))
    return {"source": source, "signature": call.signature, "inputs": str(inputs)}
