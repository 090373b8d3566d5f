"""Wrapping a stored optimizer in loss scaling, and unwrapping it, with its state."""

from __future__ import annotations

from typing import Any

import numpy as np

from slowpath.formats.keras.config import Config
from slowpath.graph.view import Array

FIRST_SCALE, GROWTH_STEPS = 2.0**15, 2000
SPELLINGS = {"sgd": "SGD", "rmsprop": "RMSprop", "adamw": "AdamW"}


def is_scaled(optimizer: Any) -> bool:
    return isinstance(optimizer, dict) and "LossScaleOptimizer" in optimizer.get("class_name", "")


def unscaled(optimizer: Any) -> Any:
    if not is_scaled(optimizer):
        return optimizer
    return optimizer["config"].get("inner_optimizer") or optimizer["config"]["optimizer"]


def scaled(optimizer: Any, keras: int) -> Any:
    if is_scaled(optimizer) or optimizer is None:
        return optimizer
    inner: Config = _by_name(optimizer) if isinstance(optimizer, str) else optimizer
    settings = {"inner_optimizer": inner, "initial_scale": FIRST_SCALE, "dynamic_growth_steps": GROWTH_STEPS}
    if keras == 3:
        settings["inner_optimizer"] = {"module": "keras.optimizers", "registered_name": None, **inner}
        wrapper = {"module": "keras.optimizers", "class_name": "LossScaleOptimizer", "registered_name": None}
        return {**wrapper, "config": {"name": "loss_scale_optimizer", **settings}}
    name = "LossScaleOptimizer" if _is_legacy(inner) else "LossScaleOptimizerV3"
    origin = {"module": "keras.src.mixed_precision.loss_scale_optimizer", "registered_name": name}
    return {
        **(origin if "module" in inner else {}),
        "class_name": name,
        "config": {"dynamic": True, **settings},
    }


def _by_name(name: str) -> Config:
    """For a model that was compiled with a string."""
    kind = SPELLINGS.get(name.lower(), name.capitalize())
    return {"module": "keras.optimizers", "class_name": kind, "config": {}, "registered_name": None}


def _is_legacy(optimizer: Config) -> bool:
    settings = optimizer["config"]
    return bool(settings and settings.get("is_legacy_optimizer", "jit_compile" not in settings))


def as_in_hdf5(optimizer: Config, keras: int) -> Config:
    """There, Keras 2 takes a bare name for the optimizer from before 2.11."""
    name = optimizer["class_name"]
    is_marked = keras == 2 and not _is_legacy(optimizer) and ">" not in name
    return {"class_name": f"Custom>{name}" if is_marked else name, "config": optimizer["config"]}


def wrapper_state(keras: int) -> dict[str, Array]:
    """The variables that come before the inner optimizer's."""
    values = {
        "iteration": np.array(0, "int32"),
        "learning_rate": np.array(0, "float32"),
        "step_counter": np.array(0, "int32"),
        "dynamic_scale": np.array(FIRST_SCALE, "float32"),
    }
    return values if keras == 3 else {}
