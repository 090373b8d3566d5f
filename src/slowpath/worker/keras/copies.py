"""A copy of a Keras model in memory, with edits, that keeps its weights and its optimizer's state."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Iterator

import numpy as np
import tensorflow as tf

from .configs import from_config
from .library import (
    all_layers,
    dtype_name,
    has_call,
    has_slots,
    inner_optimizer,
    is_keras_3,
    is_own,
    keras_of,
    optimizer_of,
    optimizer_variables,
    policy_of,
    raw_variable,
    steps_taken,
    sublayers,
    variables_of,
)
from .optimizers import fresh_metric, fresh_optimizer
from .twins import can_twin


def copy_model(model: Any, edit: dict[str, Any], example: Any) -> Any:
    """`example` is an input, with which a subclassed model is built."""
    keras = keras_of(model)
    policies = {edit["policies"].get(policy_of(each), policy_of(each)) for each in all_layers(model)}
    policies = {"float32", *(name for name in policies if "mixed" in name or name == "float64")}
    # Layers that make other layers take the global policy, and Keras 2 can only widen one afterwards.
    with _global_policy(keras, min(policies, key=lambda name: ("mixed" not in name, name != "float64"))):
        copy = from_config(model, edit["config"])
        for old, new in _alike(model, copy, "lookup_table"):
            _copy_vocabulary(old, new)
        if has_call(model) and (len(copy.weights) < len(model.weights) or not copy.built):
            copy(example)
    _match_inner_layers(keras, model, copy, edit["policies"])
    has_code = any(can_twin(keras, each) or type(each) is keras.layers.Lambda for each in all_layers(model))
    if has_code and has_call(model) and example is not None:
        _refuse_shared_weights(model, copy, example)
    _copy_state(keras, model, copy)
    if optimizer_of(model) is not None or is_own(type(model).compile):
        _compile_alike(keras, model, copy, edit)
    return copy


def _alike(model: Any, copy: Any, attribute: str) -> Iterator[tuple[Any, Any]]:
    """Each layer that has the attribute, with its copy."""
    old, new = ([each for each in all_layers(one) if hasattr(each, attribute)] for one in (model, copy))
    return zip(old, new)


def _copy_vocabulary(old: Any, new: Any) -> None:
    vocabulary = old.get_vocabulary()
    if vocabulary and new.get_vocabulary() != vocabulary:
        new.set_vocabulary(vocabulary, old.idf_weights.numpy() if old.output_mode == "tf_idf" else None)


def _copy_state(keras: Any, model: Any, copy: Any) -> None:
    sources, targets = variables_of(model), variables_of(copy)
    copy_values(sources, targets)
    for source, target in zip(sources, targets) if is_keras_3(keras) else ():
        target.trainable = source.trainable
    if len(model.trainable_weights) != len(copy.trainable_weights):
        raise ValueError("a copy trains other weights than it does")
    for old, new in _alike(model, copy, "cell"):
        if getattr(old, "stateful", False):
            copy_values(tf.nest.flatten(old.states), tf.nest.flatten(new.states))
    for _, new in _alike(model, copy, "adapt_mean"):
        new.finalize_state()  # Normalization computes from constants that it takes from its weights


def copy_values(sources: list[Any], targets: list[Any]) -> None:
    """In order. A swapped layer may hold the same numbers in another shape."""
    if [np.prod(each.shape) for each in sources] != [np.prod(each.shape) for each in targets]:
        raise ValueError("its configuration builds other weights than it has")
    for source, target in zip(sources, targets):
        values = raw_variable(source).numpy().reshape(tuple(target.shape))
        raw_variable(target).assign(tf.cast(values, dtype_name(raw_variable(target).dtype)))


@contextmanager
def _global_policy(keras: Any, name: str) -> Iterator[None]:
    precision = keras.mixed_precision
    before = precision.global_policy()
    # Until one is set, Keras 2's policy follows floatx.
    follows_floatx = not is_keras_3(keras) and precision.global_policy() is not before
    try:
        precision.set_global_policy(name)
        yield
    finally:
        precision.set_global_policy(None if follows_floatx else before)


def _refuse_shared_weights(model: Any, copy: Any, example: Any) -> None:
    """Training the copy would change the original."""
    theirs = {raw_variable(each).ref(): each for each in variables_of(model)}
    used = tf.function(lambda: copy(example)).get_concrete_function().graph.variables
    for variable in used:
        if variable.ref() in theirs:
            raise ValueError(f"a function in it holds on to the original's {theirs[variable.ref()].name}")


def _match_inner_layers(keras: Any, old: Any, new: Any, policies: dict[str, str]) -> None:
    """The configuration does not list the layers that a subclass of one of Keras's own makes."""
    if new.trainable != old.trainable:  # this sets the inner layers too, so they come after
        new.trainable = old.trainable
    if not is_own(type(old)) or can_twin(keras, old) or _lists_its_layers(old):
        twins = {each.name: each for each in sublayers(new)}
        for layer in sublayers(old):
            twin = twins.get(layer.name)
            if type(twin) is type(layer):
                is_kept = "float32" in policies and policy_of(twin) == policy_of(layer)
                _match_inner_layers(keras, layer, twin, {} if is_kept else policies)
        return
    if list(map(type, all_layers(old))) != list(map(type, all_layers(new))):
        raise ValueError(f"the configuration of {old.name} builds other layers than it has")
    output = all_layers(sublayers(old)[-1]) if keras_of(old) and sublayers(old) else []
    for layer, twin in zip(all_layers(old), all_layers(new)):
        _refuse_other_settings(layer, twin)
        is_kept = "float32" in policies and any(layer is each for each in output)
        wanted = policy_of(layer) if is_kept else policies.get(policy_of(layer), policy_of(layer))
        if twin.trainable != layer.trainable:
            twin.trainable = layer.trainable
        if policy_of(twin) != wanted and hasattr(twin, "_set_dtype_policy"):
            twin._set_dtype_policy(wanted)
        elif policy_of(twin) != wanted:
            twin.dtype_policy = wanted


def _lists_its_layers(layer: Any) -> bool:
    return keras_of(layer) is not None and "layers" in layer.get_config()


def _refuse_other_settings(layer: Any, twin: Any) -> None:
    """No comparison of outputs would show a dropout rate that get_config() leaves out."""
    for name, value in vars(layer).items():
        is_setting = type(value) in (int, float) and not name.startswith(("_", "steps_per"))
        if is_setting and vars(twin).get(name, value) != value:
            raise ValueError(f"its configuration does not record {layer.name}.{name} = {value}")


def _compile_alike(keras: Any, model: Any, copy: Any, edit: dict[str, Any]) -> None:
    if is_own(type(model).compile):
        raise ValueError("its compile() is its own")
    settings, old = dict(model._compile_config.config), optimizer_of(model)
    for key in ("metrics", "weighted_metrics"):
        settings[key] = tf.nest.map_structure(fresh_metric, settings[key])
    is_scaled = old is not inner_optimizer(old)
    if edit["loss_scaling"] not in (None, is_scaled):
        old = inner_optimizer(old)
    new = fresh_optimizer(old, model.trainable_variables, copy.trainable_variables)
    settings["optimizer"] = new
    if edit["loss_scaling"] and not is_scaled:
        settings["optimizer"] = keras.mixed_precision.LossScaleOptimizer(new)
    settings["jit_compile"] = model.jit_compile if edit["jit_compile"] is None else edit["jit_compile"]
    if is_keras_3(keras):
        settings["auto_scale_loss"] = False
    copy.compile(**settings)
    if has_slots(old) or steps_taken(inner_optimizer(old)):
        _build(copy.optimizer, copy.trainable_variables)
        copy_values(optimizer_variables(old), optimizer_variables(new))


def _build(optimizer: Any, variables: list[Any]) -> None:
    inner = inner_optimizer(optimizer)
    if hasattr(inner, "_create_all_weights"):  # from before Keras 2.11, or under `legacy`
        inner._create_all_weights(variables)
    else:
        (optimizer if hasattr(optimizer, "stateless_apply") else inner).build(variables)
