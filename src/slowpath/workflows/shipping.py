"""What `fix` and `cast` share once they have a result: what to warn of, and writing it."""

from __future__ import annotations

from slowpath.formats.model import Model
from slowpath.formats.output import Destination
from slowpath.measure.bench import Bench
from slowpath.measure.subject import Whole
from slowpath.measure.verify import Reference
from slowpath.workflows.job import SERVING_CAVEAT, Job


def note_batch_1(job: Job, original: Whole, result: Whole) -> None:
    single = original.speedup_at_batch_1(result)
    if single and single.effect == "slower":
        job.caveat(f"At batch 1 the result is {single}; --shape decides for the batch that you use.")


def note_unverified_signatures(job: Job, reference: Reference) -> None:
    for name, why in reference.skipped.items():
        job.caveat(f"Signature {name} was not verified. {why} Use --signature {name} with --inputs.")


def publish(job: Job, bench: Bench, result: Model, destination: Destination) -> None:
    bench.say("Writing the result")
    if result is job.model:
        job.caveat("The output is an unchanged copy.")
    elif not job.model.renew_fingerprint(result.path, bench.any_worker):
        job.caveat("fingerprint.pb was left out: it named the original, and this TensorFlow cannot renew it.")
    if result.graph(job.graph.signature).compiled_ops:
        job.caveat(SERVING_CAVEAT)
    destination.publish(result.path)
    job.report.output = destination.name
