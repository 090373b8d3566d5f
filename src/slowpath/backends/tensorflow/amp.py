"""Grappler's real automatic mixed precision pass, run for a device that is only described."""

from __future__ import annotations

from math import prod

from slowpath.backends.tensorflow.dry_run import DryRun
from slowpath.formats.tensorflow.outline import is_pinned_to_cpu
from slowpath.graph.cost import cost_of, share_of_flops
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import HALF_TYPES, Op
from slowpath.hardware.devices import TENSOR_CORES_SINCE
from slowpath.results.errors import Rejected
from slowpath.results.measurements import Engaged, engaged_by_share
from slowpath.results.prediction import Amp, Target
from slowpath.results.wording import release_of

# The pass lists some ops only from a cuDNN release on. Every supported TensorFlow is past its one CUDA limit.
NEEDS_CUDNN = {"Conv3D": (7, 6), "DepthwiseConv2dNative": (8, 0)}
CUDNN_SINCE_TENSORFLOW = {(2, 4): (8, 0), (2, 1): (7, 6), (0, 0): (7, 4)}
CUDA = "10000"


def predict_amp(run: DryRun, target: Target, shapes: Shapes) -> Amp:
    dtype = "float16" if target.device == "gpu" else "bfloat16"
    if blocked := _obstacle(run, target):
        engaged, why = blocked
        left = {op.name: why for op in run.graph.heavy_ops if op.dtype == "float32" and engaged == "no"}
        return Amp(dtype, engaged, why, flops_share=0.0 if engaged == "no" else None, left=left)

    cudnn = _cudnn(run.registry.version, target)
    gpu = {"architecture": target.compute_capability, "cuda": CUDA, "cudnn": f"{cudnn[0]}{cudnn[-1]}99"}
    # The runtime hands a compiled function to XLA whole, so the pass never sees its ops.
    preserved = [*run.outline.fetched, *(name for name, op in run.outline.ops.items() if op.compiled_in)]
    try:
        result = run.ask(
            "mixed_precision",
            "running the pass",
            preserved=preserved,
            gpu=gpu if target.device == "gpu" else None,
        )
    except Rejected as error:
        return Amp(dtype, "unknown", f"the pass of TensorFlow {run.registry.version} failed: {error.cause}")

    names = set(result["converted"])
    converted = [op for name, op in run.outline.ops.items() if name in names]
    heavy, narrow = run.graph.heavy_ops, {op for op in converted if op.is_heavy}
    share = share_of_flops(narrow, heavy, shapes)
    if any(cost_of(op, shapes) is None for op in heavy) and len(narrow) < len(heavy):
        share = None  # the ops of unknown size may hold most of the FLOPs
    by_count = len(narrow) / len(heavy) if heavy else 1.0
    return Amp(
        dtype,
        engaged_by_share(by_count if share is None else share) if converted else "no",
        converted=tuple(op.name for op in converted),
        flops_share=share,
        casts=len(result["casts"]),
        cast_items=_cast_items(run, result["casts"]),
        left={op.name: _why_left(run, op, target, dtype) for op in heavy if op not in narrow},
    )


def _cast_items(run: DryRun, edges: list[str]) -> int | None:
    """How many numbers the casts convert in each call. Those of constants are made once, on loading."""
    edges = [edge if ":" in edge else f"{edge}:0" for edge in edges]
    try:
        sizes = [run.sizes.get(edge) for edge in edges if edge not in run.outline.constants]
    except Rejected:
        return None
    return None if None in sizes else sum(prod(each or ()) for each in sizes)


def _obstacle(run: DryRun, target: Target) -> tuple[Engaged, str] | None:
    if target.device == "cpu":
        if target.onednn is None:
            return "unknown", "the bfloat16 pass needs oneDNN, and whether that is on there is not known"
        return (
            None if target.onednn else ("no", "the bfloat16 pass is silently skipped, as oneDNN is off there")
        )
    if target.compute_capability is None:
        return "unknown", f"the compute capability of the {target.title} is not known"
    if target.is_older_than(TENSOR_CORES_SINCE):
        return "no", (
            f"the {target.title} has compute capability {target.compute_capability}, "
            f"and the pass silently skips a GPU below {TENSOR_CORES_SINCE}.0"
        )
    if not run.registry.covers("gpu"):
        return "unknown", (
            f"TensorFlow {run.registry.version} here is a CPU-only build, and the pass needs to see GPU "
            "kernels. Give --python one with GPU support; it needs no GPU"
        )
    return None


def _cudnn(tensorflow: str, target: Target) -> tuple[int, ...]:
    if target.cudnn and len(given := release_of(target.cudnn)) == 2:
        return min(given, max(NEEDS_CUDNN.values()))
    return next(cudnn for since, cudnn in CUDNN_SINCE_TENSORFLOW.items() if release_of(tensorflow) >= since)


def _why_left(run: DryRun, op: Op, target: Target, dtype: str) -> str:
    version, device = run.registry.version, target.device
    if op.dtype != "float32":
        return f"it is {op.dtype}" + (
            " already" if op.dtype in HALF_TYPES else ", and the pass takes only float32"
        )
    if op.compiled_in:
        return "it is inside jit_compile=True, which the pass does not enter"
    if device == "gpu" and is_pinned_to_cpu(run.model.node_of(op)):
        return "the graph pins it to the CPU"
    if run.lacks_kernel(op, device, dtype):
        return f"TensorFlow {version} has no {dtype} {device.upper()} kernel for {op.type}"
    if any(run.outline.ops.get(name) is op for name in run.outline.fetched):
        return "it is fetched as an output, which Grappler never changes; fetch an Identity of it"
    needed = next((since for prefix, since in NEEDS_CUDNN.items() if op.type.startswith(prefix)), (0, 0))
    if device == "gpu" and _cudnn(version, target) < needed:
        return f"the pass takes {op.type} only with cuDNN {needed[0]}.{needed[1]} or later"
    return f"{op.type} is not on the pass's allow list in TensorFlow {version}"
