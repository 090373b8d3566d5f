"""Wrapping a stored optimizer in loss scaling, and unwrapping it, with its state."""

from __future__ import annotations

from typing import Any

import numpy as np

from slowpath.formats.keras.config import Config
from slowpath.graph.view import Array

FIRST_SCALE, GROWTH_STEPS = 2.0**15, 2000


def is_scaled(optimizer: Any) -> bool:
    return isinstance(optimizer, dict) and "LossScaleOptimizer" in optimizer.get("class_name", "")


def unscaled(optimizer: Any) -> Any:
    if not is_scaled(optimizer):
        return optimizer
    return optimizer["config"].get("inner_optimizer") or optimizer["config"]["optimizer"]


def scaled(optimizer: Any, keras: int) -> Any:
    if is_scaled(optimizer) or optimizer is None:
        return optimizer
    inner: Config = {"class_name": optimizer, "config": {}} if isinstance(optimizer, str) else optimizer
    settings = {"inner_optimizer": inner, "initial_scale": FIRST_SCALE, "dynamic_growth_steps": GROWTH_STEPS}
    if keras == 3:
        settings["inner_optimizer"] = {"module": "keras.optimizers", "registered_name": None, **inner}
        wrapper = {"module": "keras.optimizers", "class_name": "LossScaleOptimizer", "registered_name": None}
        return {**wrapper, "config": {"name": "loss_scale_optimizer", **settings}}
    is_legacy = inner["config"].get("is_legacy_optimizer", "jit_compile" not in inner["config"])
    name = "LossScaleOptimizer" if is_legacy else "LossScaleOptimizerV3"
    origin = {"module": "keras.src.mixed_precision.loss_scale_optimizer", "registered_name": name}
    return {
        **(origin if "module" in inner else {}),
        "class_name": name,
        "config": {"dynamic": True, **settings},
    }


def wrapper_state(keras: int) -> dict[str, Array]:
    """The variables that come before the inner optimizer's."""
    values = {
        "iteration": np.array(0, "int32"),
        "learning_rate": np.array(0, "float32"),
        "step_counter": np.array(0, "int32"),
        "dynamic_scale": np.array(FIRST_SCALE, "float32"),
    }
    return values if keras == 3 else {}
