"""What a model would do on a target, worked out without loading or running it."""

from __future__ import annotations

import os
import shlex
from dataclasses import replace

from slowpath.backends.tensorflow.amp import predict_amp
from slowpath.backends.tensorflow.dry_run import DryRun
from slowpath.diagnose.predicted_switches import predicted_switches
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.graph.layers import Network
from slowpath.graph.shapes import DEFAULT_BATCH, DEFAULT_SIZE, Shapes, Sizes, fill_free_sizes
from slowpath.graph.view import Graph
from slowpath.hardware import roofline
from slowpath.hardware.devices import TF32_SINCE
from slowpath.hardware.variables import AMP_VARIABLE, asks_for_amp
from slowpath.job import Job
from slowpath.measure.inputs import input_shapes
from slowpath.measure.pool import WorkerPool
from slowpath.results.errors import Rejected
from slowpath.results.prediction import Prediction, Target
from slowpath.results.wording import count, release_of
from slowpath.rules.litert import conv3d_outside_xnnpack, outside_xnnpack
from slowpath.rules.precision import slow_quantized_op
from slowpath.rules.rule import Evidence

TF32_SINCE_TENSORFLOW = (2, 4)  # the first built with CUDA 11
PASS_VARIABLES = "TF_AUTO_MIXED_PRECISION_GRAPH_REWRITE_"
ON_THE_CPU_ONLY = (outside_xnnpack.RULE, conv3d_outside_xnnpack.RULE, slow_quantized_op.RULE)


def forecast(job: Job, pool: WorkerPool, target: Target, model: TensorFlowModel, graph: Graph) -> Prediction:
    """Fill in the job's prediction, switches and findings. `model` may be a trace of the job's own."""
    pool.say(f"Predicting for {target.name}")
    run = DryRun(pool, model, graph, _input_shapes(job))
    shapes, version = _shapes(job, run), run.registry.version
    amp = predict_amp(run, target, shapes)
    if amp.converted and target.support_for(amp.dtype) != "no":
        amp = replace(amp, turn_on=_turn_on(job, target, amp.dtype))
    no_tf32 = _why_no_tf32(target, version if job.options.python else target.tensorflow or version)
    ops = tuple(roofline.describe_op(op, shapes, target.peaks, not no_tf32) for op in graph.heavy_ops)
    prediction = Prediction(target, job.report.input, version, amp, no_tf32, ops, run.missing_kernels(target))
    describe_stack(job, pool, target)
    _note_limits(job, prediction, graph)
    return _diagnose(job, prediction, graph, shapes)


def forecast_litert(job: Job, target: Target) -> Prediction:
    _input_shapes(job)
    if target.device == "gpu":
        job.rules = [rule for rule in job.rules if rule not in ON_THE_CPU_ONLY]
        job.caveat(
            "What LiteRT's GPU delegate would take cannot be predicted. Check the SavedModel for this GPU."
        )
    else:
        job.caveat(
            "For a .tflite, only what the file shows on any CPU is predicted, such as XNNPACK's refusals."
        )
    why = "it belongs to TensorFlow's CUDA kernels, and LiteRT runs this file"
    return _diagnose(job, Prediction(target, job.report.input, no_tf32=why), job.graph, Shapes())


def forecast_outline(job: Job, target: Target) -> None:
    """What a Keras model's layers show before it is loaded."""
    prediction = Prediction(target, job.report.input)
    _diagnose(job, prediction, job.graph, Shapes())
    job.report.switches = [each for each in job.report.switches if each.name not in ("amp", "tf32")]


def _diagnose(job: Job, prediction: Prediction, graph: Graph, shapes: Shapes) -> Prediction:
    target, report = prediction.target, job.report
    guessed = replace(shapes, assumed_batch=1)
    job.diagnose(Evidence(graph, job.model.runtime, guessed, target.device, prediction=prediction))
    report.prediction, report.environment.device = prediction, target.device
    report.switches = [*predicted_switches(prediction), *report.switches]
    for sentence in target.caveats:
        job.caveat(sentence)
    return prediction


def _input_shapes(job: Job) -> dict[str, Sizes]:
    """Those asked for, with the usual sizes for what is left free. An input of unknown rank is left out."""
    graph, request = job.graph, job.request
    given = request.given_shapes
    batch, size = input_shapes.free_sizes_in(graph, given)
    shapes = dict(given)
    for name, tensor in graph.inputs.items():
        if name not in given and tensor.shape is not None:
            shapes[name] = tensor.stored_shape or fill_free_sizes(
                tensor.shape, batch or DEFAULT_BATCH, size or DEFAULT_SIZE
            )
    job.report.environment.shapes |= {name: list(shape) for name, shape in shapes.items()}
    return shapes


def _shapes(job: Job, run: DryRun) -> Shapes:
    try:
        return run.heavy_shapes()
    except Rejected as error:
        job.caveat(f"TensorFlow could not work out the ops' shapes from those inputs: {error.cause}.")
        return Shapes()


def _why_no_tf32(target: Target, tensorflow: str) -> str | None:
    if target.device == "cpu":
        return "only NVIDIA's GPUs have it"
    if target.is_older_than(TF32_SINCE):
        return f"it needs compute capability {TF32_SINCE}.0, and this GPU has {target.compute_capability}"
    if release_of(tensorflow) < TF32_SINCE_TENSORFLOW:
        return f"TensorFlow {tensorflow} is from before TF32, which came with 2.4 and CUDA 11"
    return "the host sets NVIDIA_TF32_OVERRIDE=0, which turns it off" if target.tf32_overridden else None


def _turn_on(job: Job, target: Target, dtype: str) -> dict[str, str]:
    field = "auto_mixed_precision" if target.device == "gpu" else "auto_mixed_precision_onednn_bfloat16"
    cast = ["slowpath", "cast", job.report.input, "-o", "OUT", "--dtype", f"mixed_{dtype}"]
    serving = (
        f"{shlex.join([*cast, '--target', os.fspath(job.options.target or '')])}  # it has no float16 flag"
    )
    in_tf2 = f'tf.config.optimizer.set_experimental_options({{"{field}": True}})'
    if job.model.keras:  # a policy does the same under XLA too, and scales the loss
        return {"TF2": in_tf2, "Keras": f'keras.mixed_precision.set_global_policy("mixed_{dtype}")'}
    if job.model.host:
        return {"TF2": in_tf2}
    return {
        "TF2": in_tf2,
        "TF1 session": f"config.graph_options.rewrite_options.{field} = 1",
        "TF Serving": serving
        if target.device == "gpu"
        else "tensorflow_model_server --mixed_precision=bfloat16",
    }


def describe_stack(job: Job, pool: WorkerPool, target: Target) -> None:
    """The TensorFlow whose pass and kernels stand for the target's."""
    environment, facts, saved_by = job.report.environment, pool.facts, job.model.saved_by
    environment.runtime, environment.runtime_version = facts["runtime"], facts["version"]
    environment.python, environment.interpreter = facts["python"], pool.settings.interpreter
    release = release_of(facts["version"])
    if target.tensorflow and release_of(target.tensorflow) != release:
        job.caveat(
            f"The host has TensorFlow {target.tensorflow}; for its kernels, give --python that release."
        )
    elif saved_by and release_of(saved_by) > release:
        job.caveat(f"TensorFlow {saved_by} saved this model, so {facts['version']} may be unable to load it.")
    elif saved_by and release_of(saved_by) < release and not (job.options.python or target.tensorflow):
        job.caveat(f"TensorFlow {saved_by} saved this model; --python predicts for the release that you use.")


def _note_keras_limits(job: Job, prediction: Prediction, network: Network) -> None:
    if prediction.target.device != "gpu" or not (prediction.amp and prediction.amp.converted):
        return
    if network.is_training:
        job.caveat("The pass does not scale the loss, so small gradients can vanish. A Keras policy does.")
    if network.keras == 3:
        job.caveat(
            "On a GPU, Keras 3 turns XLA on unless jit_compile=False, and the pass does not enter XLA."
        )


def _note_limits(job: Job, prediction: Prediction, graph: Graph) -> None:
    if prediction.missing_kernels is None:
        job.caveat(
            f"Missing GPU kernels are unknown: TensorFlow {prediction.tensorflow} is a CPU-only build."
        )
    if job.report.command == "fix" or not prediction.ops:
        return
    if prediction.target.sets_amp_variable or asks_for_amp(os.environ):
        job.caveat(f"{AMP_VARIABLE} is set, but turns amp on only in NVIDIA's TensorFlow 1 containers.")
    for name in os.environ:
        if name.startswith(PASS_VARIABLES):
            job.caveat(f"{name} is set here, and the pass ran with it.")
    if graph.network and job.report.command == "check":
        _note_keras_limits(job, prediction, graph.network)
    is_chosen = not (job.request.shapes or job.request.samples)
    if is_chosen and any(tensor.fixed_shape is None for tensor in graph.inputs.values()):
        job.caveat("What a switch gains depends on the free sizes; --shape sets the ones that you use.")
    if unsized := sum(op.flops is None for op in prediction.ops):
        job.caveat(f"The FLOPs leave out {count(unsized, 'heavy op')} whose shapes are not known.")
    if any(op.attributes.get("in_loop") for op in graph.heavy_ops):
        job.caveat("The FLOPs count each loop's body once.")
