"""TF Serving's warm-up file, added to a result once timing its first request shows that it helps."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from slowpath.formats.tensorflow.saved_model import SavedModel
from slowpath.formats.tensorflow.warm_up import EXTRA, REQUESTS, add_warm_up, has_warm_up, is_dense
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.probes import Probes
from slowpath.measure.verify.outputs import COPIED
from slowpath.results.errors import CannotRun, Reason, Refusal, Rejected
from slowpath.results.findings import RewriteOutcome
from slowpath.results.measurements import FirstRequest
from slowpath.results.wording import milliseconds
from slowpath.worker.protocol import save_arrays

WARM_UP, RULE = "warm-up-file", "slow-first-call"
ENOUGH = 2  # times faster, for the first request


def with_warm_up(job: Job, probes: Probes) -> Path:
    """The model's folder, or if its first request is slow, one to copy from that has the warm-up file too.

    The outcome joins the report's rewrites. Nothing may be written into the folder, which holds links.
    """
    loaded = probes.loaded
    if RULE in job.options.ignore or not (cold := probes.slow_first_request):
        return loaded.model.path
    try:
        if probes.why_no_warm_up:
            raise Refusal(Reason.UNSUPPORTED, probes.why_no_warm_up)
        requests, warm = _replayed(loaded)
    except (Refusal, CannotRun) as error:
        job.report.rewrites.append(RewriteOutcome(WARM_UP, RULE, False, error.message))
        return loaded.model.path
    is_kept = warm.first_ms * ENOUGH <= cold.first_ms
    reason = (
        f"The first request takes {milliseconds(warm.first_ms)} ms after replaying {EXTRA}/{REQUESTS}, and "
        f"{milliseconds(cold.first_ms)} ms without. Later calls are as they were."
    )
    job.report.rewrites.append(RewriteOutcome(WARM_UP, RULE, is_kept, reason, outputs=COPIED))
    if not is_kept:
        return loaded.model.path
    job.caveat(
        "TF Serving replays the warm-up file as it loads. Elsewhere, call the model once after loading."
    )
    if loaded.workload.given:
        job.caveat("The warm-up file holds the first sample of --inputs, which ships with the model.")
    folder = loaded.pool.new_path("warmed")
    add_warm_up(loaded.model.path, requests, folder)
    return folder


def _replayed(loaded: LoadedModel) -> tuple[Path, FirstRequest]:
    """Each signature is prepared apart, so those that take the same inputs get a request too."""
    model, main = loaded.model, loaded.graph.signature
    assert isinstance(model, SavedModel)

    def inputs_of(signature: str) -> dict[str, object]:
        return {name: (port.dtype, port.shape) for name, port in model.entries[signature].inputs.items()}

    def replay(signatures: list[str]) -> tuple[Path, FirstRequest]:
        requests = write_warm_up(loaded, signatures)
        warm = time_first_request(loaded, requests)
        assert warm is not None
        return requests, warm

    alike = [
        name for name in model.signatures if inputs_of(name) == inputs_of(main) and is_dense(model, name)
    ]
    try:
        return replay(alike)
    except Rejected:
        return replay([main])


def lacks_warm_up(loaded: LoadedModel) -> bool:
    return isinstance(loaded.model, SavedModel) and not has_warm_up(loaded.model.path)


def why_no_warm_up(loaded: LoadedModel) -> str | None:
    """Why no request may be made up for it. TF Serving does not load a model whose warm-up fails."""
    model = loaded.model
    assert isinstance(model, SavedModel)
    if model.has_state or model.side_effects:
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
