"""All that can be learned of this machine without starting a runtime."""

from __future__ import annotations

import math
import os
import platform

from slowpath.hardware.cores import affinity_cores, quota_cores
from slowpath.hardware.nvidia import with_gpus
from slowpath.hardware.processor import this_processor
from slowpath.results.machine import Machine

# Whole names and no prefixes: reports get passed around, and TF_ also begins Terraform's secrets.
VARIABLES = (
    *("CUDA_VISIBLE_DEVICES", "NVIDIA_TENSORFLOW_VERSION", "NVIDIA_TF32_OVERRIDE", "RUY_PATHS"),
    *("KERAS_BACKEND", "TF_USE_LEGACY_KERAS", "TF_ENABLE_AUTO_MIXED_PRECISION", "TF_DETERMINISTIC_OPS"),
    *("TF_ENABLE_ONEDNN_OPTS", "ONEDNN_MAX_CPU_ISA", "TF_XLA_FLAGS", "XLA_FLAGS"),
    *("OMP_NUM_THREADS", "TF_NUM_INTEROP_THREADS", "TF_NUM_INTRAOP_THREADS"),
)


def speed_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in sorted(VARIABLES) if name in os.environ}


def this_machine() -> Machine:
    processor, affinity, quota = this_processor(), affinity_cores(), quota_cores()
    machine = Machine(
        processor=processor.name,
        architecture=platform.machine(),
        features=processor.features,
        cores=os.cpu_count(),
        affinity_cores=affinity,
        quota_cores=quota,
        usable_cores=min(affinity, math.ceil(quota or affinity)),
        variables=speed_variables(),
    )
    return with_gpus(machine)
