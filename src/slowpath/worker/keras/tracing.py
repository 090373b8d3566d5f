"""Changes to a model's layers that last only while it is traced."""

from __future__ import annotations

import re
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator

import tensorflow as tf

from .library import all_layers, sublayers

RANDOM_LAYER = re.compile(r"Dropout|DropPath|Noise|Random|Stochastic")
RATES = ("dropout", "recurrent_dropout", "_dropout")
ABSENT = object()


@contextmanager
def overridden(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Behind the back of Keras's tracking of attributes."""
    before = vars(owner).get(name, ABSENT)
    vars(owner)[name] = value
    try:
        yield
    finally:
        if before is ABSENT:
            del vars(owner)[name]
        else:
            vars(owner)[name] = before


@contextmanager
def ops_named_by_layer(model: Any) -> Iterator[None]:
    """Keras 3 opens a layer's scope twice, which puts the ops of `dense` under `dense_1`."""
    with ExitStack() as stack:
        pending, seen = [(layer, "") for layer in sublayers(model)], set()
        while pending:
            layer, parent = pending.pop()
            if id(layer) not in seen:
                seen.add(id(layer))
                scope = parent + re.sub(r"[^\w.-]|^[_-]", ".", layer.name, flags=re.ASCII) + "/"
                stack.enter_context(overridden(layer, "call", _in_scope(scope, layer.call)))
                pending += [(each, scope) for each in sublayers(layer)]
        yield


def _in_scope(scope: str, call: Callable[..., Any]) -> Callable[..., Any]:
    def scoped(*arguments: Any, **keywords: Any) -> Any:
        with tf.compat.v1.get_default_graph().name_scope(scope):
            return call(*arguments, **keywords)

    return scoped


def _random_parts(model: Any) -> Iterator[tuple[Any, str, Any]]:
    for layer in all_layers(model):
        if RANDOM_LAYER.search(type(layer).__name__) and layer is not model:
            yield layer, "call", _not_training(layer.call)
        for name in RATES:
            if isinstance(vars(layer).get(name), float) and vars(layer)[name] > 0:
                yield layer, name, 0.0


def has_random_layers(model: Any) -> bool:
    return any(_random_parts(model))


@contextmanager
def without_randomness(model: Any) -> Iterator[None]:
    """No two processes, types or compilers draw the same dropout masks."""
    with ExitStack() as stack:
        for part in list(_random_parts(model)):
            stack.enter_context(overridden(*part))
        yield


def _not_training(call: Callable[..., Any]) -> Callable[..., Any]:
    def inference(*arguments: Any, **keywords: Any) -> Any:
        return call(*arguments, **{**keywords, **({"training": False} if "training" in keywords else {})})

    return inference
