"""A live model as a configuration to edit, and a model built back from one.

Lambdas and the user's own classes appear in it as stand-ins, which point at the live layer.
"""

from __future__ import annotations

import inspect
import json
from contextlib import ExitStack
from functools import partial
from typing import Any, Callable

import tensorflow as tf

from .library import all_layers, has_call, is_keras_3, is_own, keras_of, policy_of, sublayers
from .tracing import overridden
from .twins import can_twin, twin_of

STANDS_FOR = "stands_for"


def config_of(model: Any, example: Callable[[], Any]) -> dict[str, Any]:
    keras, layers = keras_of(model), all_layers(model)
    positions = {id(layer): at for at, layer in enumerate(layers)}

    def stand_in(layer: Any) -> dict[str, Any]:
        parts = _in_order_of_use(model, example()) if layer is model and has_call(model) else sublayers(layer)
        settings = {"name": layer.name, "trainable": layer.trainable, "dtype": policy_of(layer)}
        return {
            **settings,
            STANDS_FOR: [positions[id(each)] for each in (layer, *parts)],
            "parts": [_serialized(keras, each) for each in parts],
        }

    with ExitStack() as stack:
        for layer in layers:
            if type(layer) is keras.layers.Lambda or can_twin(keras, layer):
                stack.enter_context(overridden(layer, "get_config", partial(stand_in, layer)))
            if isinstance(layer, keras.Model):  # the copy is compiled with the objects themselves
                stack.enter_context(overridden(layer, "get_compile_config", lambda: None))
        return dict(json.loads(model.to_json()))


def _serialized(keras: Any, layer: Any) -> Any:
    if is_keras_3(keras):
        return keras.saving.serialize_keras_object(layer)
    return {"class_name": keras.utils.get_registered_name(type(layer)), "config": layer.get_config()}


def _in_order_of_use(model: Any, example: Any) -> list[Any]:
    """So that the last one is the output layer."""
    finished = []

    def noting(layer: Any, call: Any, *arguments: Any, **keywords: Any) -> Any:
        result = call(*arguments, **keywords)
        finished.append(id(layer))
        return result

    with ExitStack() as stack:
        for layer in sublayers(model):
            stack.enter_context(overridden(layer, "call", partial(noting, layer, layer.call)))
        tf.function(lambda: model(example)).get_concrete_function()
    last_use = {layer: at for at, layer in enumerate(finished)}
    return sorted(sublayers(model), key=lambda layer: last_use.get(id(layer), -1))


def from_config(model: Any, config: dict[str, Any]) -> Any:
    """A model or a layer, from a configuration of `model` or of a part of it."""
    keras, layers, objects = keras_of(model), all_layers(model), _own_objects(model)
    twins: dict[int, Any] = {}

    class StandIn:
        @staticmethod
        def from_config(settings: dict[str, Any]) -> Any:
            old, *parts = (layers[at] for at in settings[STANDS_FOR])
            for part, entry in zip(parts, json.loads(settings["parts"])):
                if id(part) not in twins:
                    twins[id(part)] = _built(keras, entry, objects)
            if id(old) in twins:
                return twins[id(old)]
            if type(old) is keras.layers.Lambda:
                return _lambda_like(old, settings["dtype"])
            return twin_of(keras, old, settings["dtype"], twins)

    objects["StandIn"] = StandIn
    return _built(keras, _pointing_at_stand_ins(config), objects)


def _pointing_at_stand_ins(value: Any) -> Any:
    """A deep copy too, as Keras takes a configuration apart."""
    if isinstance(value, list):
        return list(map(_pointing_at_stand_ins, value))
    if not isinstance(value, dict):
        return value
    entry = {key: _pointing_at_stand_ins(item) for key, item in value.items() if key != "compile_config"}
    if isinstance(entry.get("config"), dict) and STANDS_FOR in entry["config"]:
        entry.pop("build_config", None)
        entry["config"]["parts"] = json.dumps(entry["config"]["parts"])  # or Keras 2 would build them itself
        entry.update(dict.fromkeys({"class_name", "registered_name"} & set(entry), "StandIn"))
    return entry


def _built(keras: Any, config: dict[str, Any], objects: dict[str, Any]) -> Any:
    with keras.utils.custom_object_scope(objects):
        if is_keras_3(keras) and "module" in config:
            return keras.saving.deserialize_keras_object(config, objects, safe_mode=False)
        if is_keras_3(keras):  # as an .h5 holds it
            from keras.src.legacy.saving.saving_utils import model_from_config

            return model_from_config(config, objects)
        return keras.models.model_from_json(json.dumps(config), objects)


def _own_objects(model: Any) -> dict[str, Any]:
    """What Keras has to be told about to rebuild the model."""
    found = {}
    for layer in all_layers(model):
        for value in [layer, *vars(layer).values()]:
            kind = type(value) if hasattr(type(value), "get_config") else value
            if (inspect.isclass(kind) or inspect.isfunction(kind)) and is_own(kind):
                found[kind.__name__] = kind
    return found


def _lambda_like(old: Any, policy: str) -> Any:
    """Stored code loses the globals that it refers to, so the copy gets the function itself."""
    extras = {"mask": old.mask, "arguments": old.arguments, "output_shape": old._output_shape}
    if getattr(old, "_batch_input_shape", None):
        extras["batch_input_shape"] = old._batch_input_shape
    return type(old)(old.function, name=old.name, dtype=policy, **extras)
