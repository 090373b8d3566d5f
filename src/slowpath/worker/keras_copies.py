"""A copy of a Keras model in memory, with edits, that keeps its weights and its optimizer's state."""

from __future__ import annotations

import inspect
import json
from contextlib import contextmanager
from typing import Any, Iterator

import numpy as np
import tensorflow as tf

from .keras_library import (
    all_layers,
    dtype_name,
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
)


def config_of(model: Any) -> dict[str, Any]:
    config = dict(json.loads(model.to_json()))
    config.pop("compile_config", None)  # the copy is compiled with the objects themselves
    return config


def copy_model(model: Any, edit: dict[str, Any], example: Any) -> Any:
    """`example` is an input, with which a subclassed model is built."""
    keras, objects = keras_of(model), own_objects(model)
    policies = {edit["policies"].get(policy_of(each), policy_of(each)) for each in all_layers(model)}
    # Layers that make other layers take the global policy, and Keras 2 can only widen one afterwards.
    with _global_policy(keras, min(policies, key=lambda name: ("mixed" not in name, name != "float64"))):
        copy = from_config(keras, edit["config"], objects)
        if len(copy.weights) < len(model.weights) or not copy.built:
            copy(example)
    _match_inner_layers(model, copy, edit["policies"])
    copy_values(model.weights, copy.weights)
    if optimizer_of(model) is not None or is_own(type(model).compile):
        _compile_alike(keras, model, copy, edit)
    return copy


def from_config(keras: Any, config: dict[str, Any], objects: dict[str, Any]) -> Any:
    """A model or a layer."""
    config = json.loads(json.dumps(config))  # Keras takes it apart
    config.pop("compile_config", None)
    with keras.utils.custom_object_scope(objects):
        if is_keras_3(keras) and "module" in config:
            return keras.saving.deserialize_keras_object(config, objects, safe_mode=False)
        if is_keras_3(keras):  # as an .h5 holds it
            from keras.src.legacy.saving.saving_utils import model_from_config

            return model_from_config(config, objects)
        return keras.models.model_from_json(json.dumps(config), objects)


def copy_values(sources: list[Any], targets: list[Any]) -> None:
    """In order. A swapped layer may hold the same numbers in another shape."""
    if [np.prod(each.shape) for each in sources] != [np.prod(each.shape) for each in targets]:
        raise ValueError("its configuration builds other weights than it has")
    for source, target in zip(sources, targets):
        values = raw_variable(source).numpy().reshape(tuple(target.shape))
        raw_variable(target).assign(tf.cast(values, dtype_name(raw_variable(target).dtype)))


@contextmanager
def _global_policy(keras: Any, name: str) -> Iterator[None]:
    with kept_global_policy(keras):
        keras.mixed_precision.set_global_policy(name if name != "_infer" else "float32")
        yield


@contextmanager
def kept_global_policy(keras: Any) -> Iterator[None]:
    precision = keras.mixed_precision
    before = precision.global_policy()
    # Until one is set, Keras 2's policy follows floatx.
    follows_floatx = not is_keras_3(keras) and precision.global_policy() is not before
    try:
        yield
    finally:
        precision.set_global_policy(None if follows_floatx else before)


def own_objects(model: Any) -> dict[str, Any]:
    """What Keras has to be told about to rebuild the model."""
    found = {}
    for layer in all_layers(model):
        for value in [layer, *vars(layer).values()]:
            kind = type(value) if hasattr(type(value), "get_config") else value
            if (inspect.isclass(kind) or inspect.isfunction(kind)) and is_own(kind):
                found[kind.__name__] = kind
    base = keras_of(model).layers.Lambda
    lambdas = {each.name: each for each in all_layers(model) if type(each) is base}

    class Lambda:
        """Stored code loses the globals that it refers to, so the copy gets the function itself."""

        @staticmethod
        def from_config(config: dict[str, Any]) -> Any:
            old = lambdas[config["name"]]
            policy = config.get("dtype")
            policy = policy["config"]["name"] if isinstance(policy, dict) else policy
            extras = {"mask": old.mask, "arguments": old.arguments, "output_shape": old._output_shape}
            if config.get("batch_input_shape"):
                extras["batch_input_shape"] = old._batch_input_shape
            return base(old.function, name=old.name, dtype=policy, **extras)

    return {**found, "Lambda": Lambda} if lambdas else found


def _match_inner_layers(model: Any, copy: Any, policies: dict[str, str]) -> None:
    """The configuration does not list the layers that the user's own classes make."""
    if not is_own(type(model)):
        twins = {each.name: each for each in sublayers(copy)}
        for layer in sublayers(model):
            twin = twins.get(layer.name)
            if type(twin) is type(layer):
                is_kept = "float32" in policies and policy_of(twin) == policy_of(layer)
                _match_inner_layers(layer, twin, {} if is_kept else policies)
        return
    pairs = list(zip(all_layers(model), all_layers(copy)))
    is_whole_model = keras_of(model) is not None
    output = all_layers(sublayers(model)[-1]) if is_whole_model and sublayers(model) else []
    for layer, twin in pairs:
        is_kept = "float32" in policies and any(layer is each for each in output)
        wanted = policy_of(layer) if is_kept else policies.get(policy_of(layer), policy_of(layer))
        if twin.trainable != layer.trainable:
            twin.trainable = layer.trainable
        if policy_of(twin) != wanted and hasattr(twin, "_set_dtype_policy"):
            twin._set_dtype_policy(wanted)
        elif policy_of(twin) != wanted:
            twin.dtype_policy = wanted


def _compile_alike(keras: Any, model: Any, copy: Any, edit: dict[str, Any]) -> None:
    if is_own(type(model).compile):
        raise ValueError("its compile() is its own")
    settings, old = dict(model._compile_config.config), optimizer_of(model)
    for key in ("metrics", "weighted_metrics"):
        settings[key] = tf.nest.map_structure(_fresh, settings[key])
    is_scaled = old is not inner_optimizer(old)
    if edit["loss_scaling"] not in (None, is_scaled):
        old = inner_optimizer(old)
    new = _fresh(old)
    settings["optimizer"] = new
    if edit["loss_scaling"] and not is_scaled:
        settings["optimizer"] = keras.mixed_precision.LossScaleOptimizer(new)
    settings["jit_compile"] = model.jit_compile if edit["jit_compile"] is None else edit["jit_compile"]
    copy.compile(**settings)
    if len(optimizer_variables(inner_optimizer(old))) > 2 or steps_taken(inner_optimizer(old)):
        _build(copy.optimizer, copy.trainable_variables)
        copy_values(optimizer_variables(old), optimizer_variables(new))


def _fresh(thing: Any) -> Any:
    return type(thing).from_config(thing.get_config()) if hasattr(thing, "get_config") else thing


def _build(optimizer: Any, variables: list[Any]) -> None:
    inner = inner_optimizer(optimizer)
    if hasattr(inner, "_create_all_weights"):  # from before Keras 2.11, or under `legacy`
        inner._create_all_weights(variables)
    else:
        (optimizer if hasattr(optimizer, "stateless_apply") else inner).build(variables)
