"""A twin of a layer or model of the user's own class, made from its attributes.

Its constructor cannot be called again: Keras does not record a subclassed model's arguments.
"""

from __future__ import annotations

import copy
import inspect
import types
from typing import Any

import tensorflow as tf

from .library import dtype_name, is_keras_3, is_metric, is_own, names_in_code, raw_variable, sublayers
from .optimizers import fresh_metric

# What compile() and fit() leave on a model.
FROM_TRAINING = ("optimizer", "loss", "compiled_loss", "compiled_metrics", "history", "train_tf_function")
# What a constructor may set that Keras has already given a default.
SETTINGS = ("_auto_config", "_autocast", "autocast", "_supports_masking", "_input_spec", "_batch_input_shape")
BUILD_RECORDS = ("_build_shapes_dict", "_build_input_shape")


def can_twin(keras: Any, layer: Any) -> bool:
    """Whether all that it does is in the user's own code. A subclass of Dense is Keras's to rebuild."""
    base = next(
        kind for kind in type(layer).__mro__ if issubclass(kind, keras.layers.Layer) and not is_own(kind)
    )
    return is_own(type(layer)) and base in (keras.layers.Layer, keras.Model)


def twin_of(keras: Any, old: Any, policy: str, twins: dict[int, Any]) -> Any:
    """`twins` has the copies of its sublayers, by the originals' ids."""
    base = keras.Model if isinstance(old, keras.Model) else keras.layers.Layer
    new = twins[id(old)] = base.__new__(type(old))
    base.__init__(new, name=old.name, dtype=policy, trainable=old.trainable)
    if vars(old).get("_callable_losses"):
        raise ValueError(f"a loss of {old.name} refers to the original's weights")
    if old.activity_regularizer:
        new.activity_regularizer = old.activity_regularizer
    for variable in _own_variables(old):
        if id(variable) not in twins:
            twins[id(variable)] = _add(new, variable)
    for name in _own_attributes(old, new):
        setattr(new, name, _copied(vars(old)[name], twins, f"{old.name}.{name}"))
    vars(new).update({name: vars(old)[name] for name in SETTINGS if name in vars(old)})
    # Or a saved copy would load with the old policy.
    if "dtype" in getattr(vars(old).get("_auto_config"), "config", {}):
        vars(new)["_auto_config"] = type(old._auto_config)(**{**old._auto_config.config, "dtype": policy})
    if is_keras_3(keras):  # weights are saved, and an optimizer's slots are listed, in this order
        new._layers[:] = [twins[id(each)] for each in old._layers]
    if [twins[id(each)] for each in sublayers(old)] != sublayers(new):
        raise ValueError(f"{old.name} holds layers in a way that cannot be followed")
    vars(new).update({name: vars(old)[name] for name in BUILD_RECORDS if name in vars(old)})
    new.built = old.built  # build() would make its weights a second time
    return new


def _own_variables(layer: Any) -> list[Any]:
    lists = (
        "_trainable_variables",
        "_non_trainable_variables",
        "_trainable_weights",
        "_non_trainable_weights",
    )
    return [variable for name in lists for variable in vars(layer).get(name, ())]


def _add(layer: Any, like: Any) -> Any:
    extras = {"regularizer": like.regularizer} if hasattr(like, "regularizer") else {}
    if not getattr(like, "_autocast", True):
        extras["autocast"] = False
    dtype = dtype_name(raw_variable(like).dtype)
    follows_policy = dtype.startswith(("float", "bfloat")) and (
        dtype != "float32" or layer.dtype == "float32"
    )
    return layer.add_weight(
        name=like.name.rpartition("/")[2].partition(":")[0],
        shape=tuple(like.shape),
        dtype=layer.dtype if follows_policy else dtype,
        initializer="zeros",
        trainable=like.trainable,
        constraint=like.constraint,
        **extras,
    )


def _own_attributes(old: Any, blank: Any) -> list[str]:
    """In the order in which Keras 2 tracks them. A private one is the user's only if their code names it."""
    named = {
        name
        for kind in filter(is_own, type(old).__mro__)
        for member in vars(kind).values()
        for name in names_in_code(member)
    }
    names = [
        name
        for name in vars(old)
        if name not in vars(blank)
        and not (name in FROM_TRAINING and hasattr(old, "compile"))
        and (name in named or not name.startswith("_"))
    ]
    tracked = {id(each): at for at, each in enumerate(vars(old).get("_self_tracked_trackables", ()))}
    return sorted(names, key=lambda name: tracked.get(id(vars(old)[name]), -1))


def _copied(value: Any, twins: dict[int, Any], where: str) -> Any:
    """Whatever holds no weights is shared with the original."""
    if id(value) in twins:
        return twins[id(value)]
    if inspect.ismethod(value) and id(value.__self__) in twins:
        return types.MethodType(value.__func__, twins[id(value.__self__)])
    if is_metric(value) or type(value).__name__ == "SeedGenerator":
        return twins.setdefault(id(value), fresh_metric(value))
    if isinstance(value, tf.Variable):  # Keras 3 does not count a bare one as a weight
        return twins.setdefault(id(value), copy.deepcopy(value))
    if hasattr(value, "get_concrete_function"):
        raise ValueError(f"{where} is a tf.function of the original")
    if isinstance(value, dict):
        entries = {key: _copied(item, twins, where) for key, item in value.items()}
        return value if all(entries[key] is item for key, item in value.items()) else entries
    if isinstance(value, (list, tuple)):
        items = [_copied(item, twins, where) for item in value]
        is_same = all(item is original for item, original in zip(items, value))
        return items if isinstance(value, list) else value if is_same else tuple(items)
    return value
