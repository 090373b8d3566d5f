"""The hooks on a Keras model's fit() and predict()."""

from __future__ import annotations

import inspect
import sys
from typing import Any

from . import arguments as script_arguments
from .state import here, now, watch
from .watch import FirstModel, Loop, Predicts, users_line

KERAS_BATCH = 32


def _given(original: Any, arguments: Any, keywords: Any) -> dict[str, Any]:
    try:
        return dict(inspect.signature(original).bind(*arguments, **keywords).arguments)
    except TypeError:  # Keras will say so
        return {}


def _meet(given: dict[str, Any], is_training: bool) -> None:
    if "self" in given:
        x, y, rows = (given.get(name) for name in ("x", "y", "batch_size"))
        watch.meet(FirstModel(given["self"], x, y, rows, is_training, users_line()))


def _fit(original: Any, arguments: Any, keywords: Any) -> Any:
    given, tf = _given(original, arguments, keywords), sys.modules["tensorflow"]
    _meet(given, is_training=True)
    loop = here.fitting = watch.loops.setdefault(users_line(), Loop("fit"))
    here.is_streaming = script_arguments.rows_of(given.get("x")) is None
    can_clock = tf.executing_eagerly() and not tf.distribute.has_strategy()
    if here.is_streaming and here.graph_clock is None and can_clock:
        with tf.device("/cpu:0"):
            here.graph_clock = tf.Variable(0.0, False, dtype="float64")
    before = _graph_waits()
    try:
        return original(*arguments, **keywords)
    finally:
        loop.waiting_seconds += _graph_waits() - before
        here.fitting, here.is_streaming = None, False


def _graph_waits() -> float:
    return float(here.graph_clock.numpy()) if here.is_streaming and here.graph_clock is not None else 0.0


def _train_on_batch(original: Any, arguments: Any, keywords: Any) -> Any:
    if not (watch.first and watch.first.is_training):
        _meet(_given(original, arguments, keywords), is_training=True)
    return original(*arguments, **keywords)


def _make_train_function(original: Any, arguments: Any, keywords: Any) -> Any:
    model, result = arguments[0], original(*arguments, **keywords)
    step, last = model.train_function, [0]
    steps_a_call = int(getattr(model, "steps_per_execution", None) or 1)

    def watched(iterator: Any) -> Any:
        loop = here.fitting or watch.loops.setdefault(users_line(), Loop("train_on_batch"))
        is_first, last[0] = last[0] != id(iterator) and loop is here.fitting, id(iterator)
        steps = steps_a_call if loop is here.fitting else 1
        before = _graph_waits() if is_first else 0.0
        here.in_step, here.waited, start = True, 0.0, now()
        try:
            logs = step(iterator)
        finally:
            here.in_step = False
        if is_first or not loop.steps:
            loop.waiting_seconds -= _graph_waits() - before
        else:
            loop.seconds += now() - start
            loop.timed_steps += steps
            loop.waiting_seconds += here.waited
        loop.steps += steps
        watch.count_step(loop.steps, start)
        return logs

    if getattr(step, "__code__", None) is not watched.__code__:
        vars(model)["train_function"] = watched
    return result and model.train_function


def _predict(original: Any, arguments: Any, keywords: Any) -> Any:
    given, start = _given(original, arguments, keywords), now()
    _meet(given, is_training=False)
    result = original(*arguments, **keywords)
    seen = watch.predicts.setdefault(users_line(), Predicts(arguments[0]))
    rows = script_arguments.rows_of(given.get("x"))
    is_one_batch = rows is not None and rows <= (given.get("batch_size") or KERAS_BATCH)
    is_one_batch &= seen.model is arguments[0] and (seen.x is not None or not seen.seconds)
    seen.x = given["x"] if is_one_batch else None
    seen.seconds.append(now() - start)
    watch.count_step(0 if here.fitting else len(seen.seconds), start)
    return result


def _predict_on_batch(original: Any, arguments: Any, keywords: Any) -> Any:
    if watch.first is None:
        _meet(_given(original, arguments, keywords), is_training=False)
    start, result = now(), original(*arguments, **keywords)
    loop = watch.loops.setdefault(users_line(), Loop("predict_on_batch"))
    loop.steps += 1
    watch.count_step(0 if here.fitting else loop.steps, start)
    return result


TRAINER = {
    "fit": _fit,
    "make_train_function": _make_train_function,
    "predict": _predict,
    "predict_on_batch": _predict_on_batch,
    "train_on_batch": _train_on_batch,
}
