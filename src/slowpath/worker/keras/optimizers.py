"""Unused doubles of optimizers and metrics, with the settings that their configurations leave out."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from .library import inner_optimizer, is_metric, is_own, names_in_code
from .tracing import overridden

SCALES_LOSS = {"scale_loss", "minimize", "train_step"}


def fresh_optimizer(old: Any, variables: list[Any], twins: list[Any]) -> Any:
    """`twins` are the variables that it will train in place of `variables`."""
    inner = inner_optimizer(old)
    rate = vars(inner).get("_learning_rate", vars(inner).get("_hyper", {}).get("learning_rate"))
    with ExitStack() as stack:
        if callable(rate):  # a schedule has no state, and often no get_config
            stack.enter_context(overridden(rate, "get_config", dict))
        settings, outer = inner.get_config(), old.get_config()
    new = type(inner).from_config({**settings, **({"learning_rate": rate} if callable(rate) else {})})
    spared = [twin for each, twin in zip(variables, twins) if _is_spared_decay(inner, each)]
    if spared:
        new.exclude_from_weight_decay(spared)
    if inner is old:
        return new
    return type(old)(new, **{key: value for key, value in outer.items() if key != "inner_optimizer"})


def _is_spared_decay(optimizer: Any, variable: Any) -> bool:
    if hasattr(optimizer, "_is_excluded_from_weight_decay"):
        return bool(optimizer._is_excluded_from_weight_decay(variable))
    return hasattr(optimizer, "_use_weight_decay") and not optimizer._use_weight_decay(variable)


def fresh_metric(old: Any) -> Any:
    """A name or a function is itself."""
    if not hasattr(old, "get_config"):
        return old
    new = type(old).from_config(old.get_config())
    for name, value in vars(old).items() if is_own(type(old)) else ():
        is_plain = isinstance(value, (int, float, str, list, tuple, type(None))) or is_own(value)
        holds_state = any(hasattr(each, "assign") or is_metric(each) for each in _flat(value))
        if is_plain and not holds_state and not name.startswith("_") and name != "built":
            vars(new)[name] = value
    if [each.shape for each in old.variables] != [each.shape for each in new.variables] and new.variables:
        raise ValueError(f"the configuration of metric {old.name} builds other variables than it has")
    return new


def _flat(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def follows_loss_scaling(model: Any) -> bool:
    """Whether its training step works with loss scaling and without.

    Keras 3 divides the gradients of a step that never scaled its loss, and the model stops learning.
    """
    step = type(model).train_step
    names = set(names_in_code(step))
    return not is_own(step) or bool(names & SCALES_LOSS and "get_scaled_loss" not in names)
