"""Adding TF Serving's warm-up file to a result, once a measurement shows that it helps."""

from __future__ import annotations

from pathlib import Path

from slowpath.backends.tensorflow.first_request import time_first_request, write_warm_up
from slowpath.formats.tensorflow.saved_model import SavedModel
from slowpath.formats.tensorflow.warm_up import EXTRA, REQUESTS, add_warm_up, is_dense
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.probes import Probes
from slowpath.measure.verify.outputs import COPIED
from slowpath.results.errors import CannotRun, Reason, Refusal, Rejected
from slowpath.results.findings import RewriteOutcome
from slowpath.results.measurements import FirstRequest
from slowpath.results.wording import milliseconds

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
