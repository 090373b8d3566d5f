from __future__ import annotations

from slowpath.backends.tensorflow.backend import TENSORFLOW
from slowpath.hardware.variables import AMP_VARIABLE, asks_for_amp
from slowpath.results.findings import Finding
from slowpath.results.machine import Machine
from slowpath.rules.rule import Diagnosis, Evidence, Rule

NAME = "ineffective-env-var"
PAGE = """\
## What it finds

`TF_ENABLE_AUTO_MIXED_PRECISION` set where nothing acts on it, or the line "TF_ENABLE_AUTO_MIXED_PRECISION has
no effect" in a log. `check` reports it for a TensorFlow model with float32 convolutions or matrix products.

## Why it does nothing

The variable belongs to NVIDIA's builds of TensorFlow 1. Their TensorFlow 2 warns and ignores it. Google's
builds do not read it at all, so the model stays in float32 without a word.

## Fix the source

Unset it, and use the switch for the way that the model runs:

| Where | Switch |
|---|---|
| Keras | `keras.mixed_precision.set_global_policy("mixed_float16")`, before the model is built |
| TensorFlow 2 | `tf.config.optimizer.set_experimental_options({"auto_mixed_precision": True})` |
| A TF1 session | `config.graph_options.rewrite_options.auto_mixed_precision = 1` |

The last two need a GPU of compute capability 7.0 or later. `slowpath check MODEL --target DEVICE` says which
ops they would convert.
"""


def judge(machine: Machine) -> Diagnosis:
    if not asks_for_amp(machine.variables) or _is_nvidia_tensorflow_1(machine):
        return Diagnosis()
    value = machine.variables[AMP_VARIABLE]
    where = f"TensorFlow {machine.tensorflow}" if machine.tensorflow else "stock TensorFlow"
    message = (
        f"{AMP_VARIABLE}={value} does nothing in {where}: only NVIDIA's builds of TensorFlow 1 act on it.\n"
        'In TensorFlow 2, call tf.config.optimizer.set_experimental_options({"auto_mixed_precision": True}).'
    )
    return Diagnosis([Finding(NAME, "predicted", (), message, fixable=False)])


def _is_nvidia_tensorflow_1(machine: Machine) -> bool:
    """Their wheels are versioned like 1.15.5+nv23.03, and their containers like 23.03-tf1."""
    container = machine.variables.get("NVIDIA_TENSORFLOW_VERSION", "")
    is_nvidia = "+nv" in (machine.tensorflow_package or "") or container.endswith("tf1")
    return is_nvidia and (machine.tensorflow or "1.").startswith("1.")


def detect(evidence: Evidence) -> Diagnosis:
    has_float32 = any(op.dtype == "float32" for op in evidence.graph.heavy_ops)
    if evidence.machine is None or not has_float32:
        return Diagnosis()
    return judge(evidence.machine)


RULE = Rule(
    NAME, "An environment variable asks for a speed-up that it cannot give.", PAGE, detect, runtime=TENSORFLOW
)
