"""What `fix` and `cast` share once they have a result: what to warn of, and writing it."""

from __future__ import annotations

from slowpath.formats.model import Model
from slowpath.formats.output import Destination
from slowpath.formats.tensorflow import keras_metadata
from slowpath.formats.tensorflow.saved_model import SavedModel
from slowpath.graph.view import HALF_TYPES, Graph
from slowpath.measure.bench import Bench
from slowpath.measure.subject import Whole
from slowpath.measure.verify import Reference
from slowpath.results.errors import CannotRun
from slowpath.rewrites.float32 import to_float32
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
    if job.report.command == "cast" and _has_16_bit_edges(result.graph(job.graph.signature)):
        job.caveat(
            "The signature keeps its 16-bit types. --cast-io changes them, as old .tflite converters need."
        )
    if isinstance(job.model, SavedModel) and job.model.keras_metadata and result is not job.model:
        _note_what_keras_sees(job, bench, job.model, result)
    if result.graph(job.graph.signature).compiled_ops:
        job.caveat(SERVING_CAVEAT)
    destination.publish(result.path)
    job.report.output = destination.name


def _has_16_bit_edges(graph: Graph) -> bool:
    return any(each.dtype in HALF_TYPES for each in [*graph.inputs.values(), *graph.outputs.values()])


def _note_what_keras_sees(job: Job, bench: Bench, original: SavedModel, result: Model) -> None:
    """Keras rebuilds layers from their configuration, and not from the graph that was verified."""

    def failure(model: Model) -> str | None:
        try:
            bench.any_worker().task(
                "load_with_keras", "loading with Keras", folder=str(model.path.absolute())
            )
        except CannotRun as error:
            return error.message
        return None

    kept = {outcome.name for outcome in job.report.rewrites if outcome.kept}
    if kept - {to_float32().name}:
        job.caveat("The gain is in the signature; Keras's load_model builds the original layers again.")
    if to_float32().name not in kept:
        return
    if _has_16_bit_edges(result.graph(job.graph.signature)):
        job.caveat("Loaded through Keras, the model's inputs and outputs are float32.")
    if keras_metadata.holds_code(original.keras_metadata) and not job.options.trust:
        job.caveat(
            "Code in a Lambda layer keeps any 16-bit type that it names. --trust checks that Keras loads it."
        )
    elif (message := failure(result)) and not failure(original):
        job.caveat(f"Keras loads the original but not the result, so use tf.saved_model.load. {message}")
