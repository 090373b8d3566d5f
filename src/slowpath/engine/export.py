"""What `fix` and `cast` share once they have a result: what to warn of, and writing it."""

from __future__ import annotations

import importlib

from slowpath.engine.warm_up import COPIED, WARM_UP, with_warm_up
from slowpath.formats.keras.model import Edit, KerasModel
from slowpath.formats.model import Model
from slowpath.formats.output import Destination
from slowpath.formats.tensorflow.saved_model import SavedModel
from slowpath.graph.view import HALF_TYPES, Graph
from slowpath.job import SERVING_CAVEAT, Job
from slowpath.measure.loaded import LoadedModel, Subject
from slowpath.measure.pool import WorkerPool
from slowpath.measure.runner import Runner
from slowpath.measure.verify.outputs import EXACT
from slowpath.measure.verify.reference import Reference
from slowpath.passes.precision.float32 import to_float32
from slowpath.passes.tensorflow import freeze
from slowpath.results.errors import CannotRun, Reason, Refusal


def note_batch_1(job: Job, original: LoadedModel, result: LoadedModel) -> None:
    single = original.speedup_at_batch_1(result)
    if single and single.effect == "slower":
        job.caveat(f"At batch 1 the result is {single}; --shape decides for the batch that you use.")


def note_unverified_signatures(job: Job, reference: Reference) -> None:
    for name, why in reference.skipped.items():
        job.caveat(f"Signature {name} was not verified. {why} Use --signature {name} with --inputs.")


def publish(
    job: Job,
    pool: WorkerPool,
    result: Model,
    destination: Destination | None,
    running: LoadedModel | None = None,
) -> None:
    """Given the result `running`, a SavedModel with a slow first request also gets a warm-up file."""
    if isinstance(result, KerasModel):
        _note_new_types(job, result)
    if destination is None:
        assert isinstance(result, KerasModel)
        if result.retypes_own_layers:
            job.caveat(
                "Saved and loaded again, the layers that your own classes make get the policy that their "
                "code or the global policy gives them."
            )
        job.report.model = importlib.import_module("slowpath.worker.keras.live").fresh_copy(result.origin)
        return
    pool.say("Writing the result")
    if result is not job.model and not job.model.renew_fingerprint(result.path, pool.any_worker):
        job.caveat("fingerprint.pb was left out: it named the original, and this TensorFlow cannot renew it.")
    finished = with_warm_up(job, running) if running and isinstance(result, SavedModel) else result.path
    if result is job.model and finished == result.path:
        job.caveat("The output is an unchanged copy.")
    elif result is job.model:
        job.report.outputs = COPIED
    if any(outcome.kept and outcome.name == freeze.NAME for outcome in job.report.rewrites):
        job.caveat(freeze.CAVEAT)
    if (
        job.report.command == "cast"
        and not result.keras
        and _has_16_bit_edges(result.graph(job.graph.signature))
    ):
        job.caveat(
            "The signature keeps its 16-bit types. --cast-io changes them, as old .tflite converters need."
        )
    if isinstance(job.model, SavedModel) and job.model.keras_metadata and result is not job.model:
        _note_what_keras_sees(job, pool, job.model, result)
    if result.graph(job.graph.signature).compiled_ops and not result.keras:
        job.caveat(SERVING_CAVEAT)
    destination.publish(finished)
    job.report.output = destination.name


def hand_back_unchanged(job: Job, original: Subject) -> None:
    """Even a copy with no edit can differ, if the model changed itself after it was made."""
    model, pool = job.model, original.pool
    assert isinstance(model, KerasModel)
    try:
        copy = model.edited(Edit(model.config), pool.new_path("copy"), pool.any_worker)
        if isinstance(original, LoadedModel):
            outputs = original.reference.check(Runner(pool, copy), EXACT)
            if outputs.verdict == "different":
                raise Refusal(Reason.CHANGES_BEHAVIOUR, f"in a copy, {outputs.reason}")
    except (Refusal, CannotRun) as error:
        job.caveat(f"`model` is None, as the model cannot be copied ({error.message}).")
        return
    job.caveat("`model` is an unchanged copy.")
    publish(job, pool, copy, None)


def _note_new_types(job: Job, result: KerasModel) -> None:
    before, after = job.graph, result.graph()
    for side, old, new in (("Input", before.inputs, after.inputs), ("Output", before.outputs, after.outputs)):
        for name in old.keys() & new.keys():
            if old[name].dtype != new[name].dtype:
                job.caveat(f"{side} {name} is now {new[name].dtype}, not {old[name].dtype}.")


def _has_16_bit_edges(graph: Graph) -> bool:
    return any(each.dtype in HALF_TYPES for each in [*graph.inputs.values(), *graph.outputs.values()])


def _note_what_keras_sees(job: Job, pool: WorkerPool, original: SavedModel, result: Model) -> None:
    """Keras rebuilds layers from their configuration, and not from the graph that was verified."""

    def failure(model: Model) -> str | None:
        try:
            pool.any_worker().task("load_with_keras", "loading with Keras", folder=str(model.path.absolute()))
        except CannotRun as error:
            return error.message
        return None

    kept = {outcome.name for outcome in job.report.rewrites if outcome.kept} - {WARM_UP}
    if kept - {to_float32().name}:
        job.caveat("The gain is in the signature; Keras's load_model builds the original layers again.")
    if to_float32().name not in kept:
        return
    if _has_16_bit_edges(result.graph(job.graph.signature)):
        job.caveat("Loaded through Keras, the model's inputs and outputs are float32.")
    if original.holds_keras_code and not job.options.trust:
        job.caveat(
            "Code in a Lambda layer keeps any 16-bit type that it names. --trust checks that Keras loads it."
        )
    elif (message := failure(result)) and not failure(original):
        job.caveat(f"Keras loads the original but not the result, so use tf.saved_model.load. {message}")
