from __future__ import annotations

from slowpath.backends.tensorflow.backend import TENSORFLOW
from slowpath.hardware.devices import TF32_SINCE
from slowpath.hardware.variables import TF32_VARIABLE, turns_tf32_off
from slowpath.results.findings import Finding
from slowpath.results.machine import Machine
from slowpath.results.wording import release_of
from slowpath.rules.rule import Diagnosis, Evidence, Rule

NAME = "tf32-overridden"
PAGE = """\
## What it finds

`NVIDIA_TF32_OVERRIDE=0` in the environment. It is only a note where every GPU is too old for TF32. `check`
reports it for a TensorFlow model with float32 convolutions or matrix products that is bound for a GPU.

## Why it is slow

On a GPU of compute capability 8.0 or later, TensorFlow runs those ops on Tensor Cores by default, as TF32.
The variable turns that off inside cuBLAS and cuDNN, whatever the program asks, while
`tf.config.experimental.tensor_float_32_execution_enabled()` still answers True. Whether it reaches XLA's own
kernels is not known.

## Fix the source

Unset it: look in the container image, the job's launcher and the shell's profile. If the model needs all of
float32's precision, have it call `tf.config.experimental.enable_tensor_float_32_execution(False)`.

`slowpath check MODEL --target DEVICE` says whether TF32 could help at the model's shapes.
"""


def judge(machine: Machine) -> Diagnosis:
    if not turns_tf32_off(machine.variables):
        return Diagnosis()
    is_moot = bool(machine.gpus) and not _has_tf32_gpu(machine)
    message = f"{TF32_VARIABLE}=0 turns TF32 off in cuBLAS and cuDNN, whatever the program asks. " + (
        "No GPU here has TF32, so nothing is lost."
        if is_moot
        else "On a GPU that has TF32, float32 ops then go without Tensor Cores. Unset it."
    )
    return Diagnosis().add(Finding(NAME, "predicted", (), message, fixable=False), not is_moot)


def _has_tf32_gpu(machine: Machine) -> bool:
    return any(release_of(gpu.compute_capability or "") >= (TF32_SINCE, 0) for gpu in machine.gpus)


def detect(evidence: Evidence) -> Diagnosis:
    machine = evidence.machine
    if machine is None:
        return Diagnosis()
    is_for_gpu = evidence.device == "gpu" or (evidence.device is None and _has_tf32_gpu(machine))
    has_float32 = any(op.dtype == "float32" for op in evidence.graph.heavy_ops)
    return judge(machine) if is_for_gpu and has_float32 else Diagnosis()


RULE = Rule(
    NAME,
    "An environment variable turns TF32 off behind the program's back.",
    PAGE,
    detect,
    runtime=TENSORFLOW,
)
