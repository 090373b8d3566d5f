"""The environment variables that bear on speed, and what their values mean."""

from __future__ import annotations

import os
from collections.abc import Mapping

AMP_VARIABLE, TF32_VARIABLE = "TF_ENABLE_AUTO_MIXED_PRECISION", "NVIDIA_TF32_OVERRIDE"
# Whole names and no prefixes: reports get passed around, and TF_ also begins Terraform's secrets.
VARIABLES = (
    *("CUDA_VISIBLE_DEVICES", "NVIDIA_TENSORFLOW_VERSION", TF32_VARIABLE, "RUY_PATHS"),
    *("KERAS_BACKEND", "TF_USE_LEGACY_KERAS", AMP_VARIABLE, "TF_DETERMINISTIC_OPS"),
    *("TF_ENABLE_ONEDNN_OPTS", "ONEDNN_MAX_CPU_ISA", "TF_XLA_FLAGS", "XLA_FLAGS"),
    *("OMP_NUM_THREADS", "TF_NUM_INTEROP_THREADS", "TF_NUM_INTRAOP_THREADS"),
)


def speed_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in sorted(VARIABLES) if name in os.environ}


def asks_for_amp(variables: Mapping[str, str]) -> bool:
    return variables.get(AMP_VARIABLE, "").lower() not in ("", "0", "false")


def turns_tf32_off(variables: Mapping[str, str]) -> bool:
    return variables.get(TF32_VARIABLE, "").strip() == "0"
