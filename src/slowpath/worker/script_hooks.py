"""Wrapping Keras, tf.function and tf.data as the script imports them."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
import threading
import time
from typing import Any, Callable

from . import script_arguments
from .script_watch import Enough, FirstModel, Loop, Predicts, Traces, Watch, is_users, users_line

__all__ = ["Enough", "hold_first", "install"]

KERAS_STEPS = ("train_function", "test_function", "predict_function", "one_step_on_data")
KERAS_BATCH = 32
HOOKED_CLASSES = ("Model", "Trainer", "TensorFlowTrainer", "Function", "OwnedIterator", "GradientTape")
now = time.perf_counter
watch = Watch(0)


class _Thread(threading.local):
    in_function = False
    in_step = False
    fitting: Any = None  # the Loop of the fit() under way
    is_streaming = False
    waited = 0.0
    graph_clock: Any = None  # a variable that adds up the waits inside a traced step


here = _Thread()


def install(most_steps: int) -> Watch:
    watch.most_steps = most_steps
    sys.meta_path.insert(0, _AfterImport())
    return watch


class _AfterImport:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in HOOKS:
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec: Any = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_hook(module: Any) -> None:
                run(module)
                for kind in (
                    set(filter(inspect.isclass, vars(module).values())) if module.__name__ == name else ()
                ):
                    if kind.__module__ == name and kind.__name__ in HOOKED_CLASSES:
                        _wrap(kind, HOOKS[name])

            spec.loader.exec_module = run_and_hook
        return spec


def _wrap(kind: type, hooks: dict[str, Any]) -> None:
    for name, hook in hooks.items() if set(hooks) <= set(vars(kind)) else ():
        setattr(kind, name, _hooked(vars(kind)[name], hook))


def _hooked(original: Any, hook: Callable[..., Any]) -> Any:
    @functools.wraps(original)
    def method(*arguments: Any, **keywords: Any) -> Any:
        return original(*arguments, **keywords) if watch.is_over else hook(original, arguments, keywords)

    return method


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


def _call_function(original: Any, arguments: Any, keywords: Any) -> Any:
    if here.in_function:
        return original(*arguments, **keywords)
    function, here.in_function = arguments[0], True
    before = vars(function).get("_slowpath_traces") or function.experimental_get_tracing_count()
    start = now()
    try:
        result = original(*arguments, **keywords)
    finally:
        here.in_function = False
    seconds = now() - start
    traces = vars(function)["_slowpath_traces"] = function.experimental_get_tracing_count()
    record = vars(function).get("_slowpath_record") or _record_for(function)
    if record is None:
        return result
    seen, is_direct = record
    seen.calls += 1
    if traces > before:
        _note_trace(seen, function, script_arguments.in_words(function, arguments[1:], keywords), seconds)
    else:
        seen.steady_seconds += seconds
    if is_direct:
        watch.count_step(seen.calls if seen.is_a_step and not here.fitting else 0, start)
    return result


def _gradient(original: Any, arguments: Any, keywords: Any) -> Any:
    """The one call that every eager training loop makes."""
    start, result = now(), original(*arguments, **keywords)
    if (
        not (here.in_function or here.in_step or here.fitting)
        and sys.modules["tensorflow"].executing_eagerly()
    ):
        loop = watch.loops.setdefault(users_line(), Loop("gradient"))
        loop.steps += 1
        watch.count_step(loop.steps, start)
    return result


def _record_for(function: Any) -> tuple[Traces, bool] | None:
    """One for all the functions made from the same code, since making one in a loop traces it anew too."""
    inner = getattr(function.python_function, "__wrapped__", function.python_function)
    name, code = getattr(inner, "__name__", type(inner).__name__), getattr(inner, "__code__", None)
    is_own = code is not None and is_users(code.co_filename)
    is_direct = is_own or is_users(sys._getframe(3).f_code.co_filename)
    if not (is_direct or name.startswith(KERAS_STEPS)) or not sys.modules["tensorflow"].executing_eagerly():
        return None
    site = users_line()
    key = code if is_own else (site, name) if is_direct else object()
    seen = watch.functions.setdefault(key, Traces(name if is_direct else "Keras's step function", site))
    vars(function)["_slowpath_record"] = record = (seen, is_direct)
    return record


def _note_trace(seen: Traces, function: Any, words: dict[str, Any], seconds: float) -> None:
    seen.traces += 1
    if watch.most_steps and not seen.is_a_step:
        traced = getattr(function, "_list_all_concrete_functions", None)
        seen.is_a_step = traced is None or any(each.graph.variables for each in traced())
    if seen.last:
        seen.retracing_seconds += seconds
        seen.site = users_line()
        is_same = seen.last[0] is vars(function)["_slowpath_record"]
        seen.causes[script_arguments.difference(seen.last[1], words) if is_same else "remade:"] += 1
    seen.last = (vars(function)["_slowpath_record"], words)


def _next_batch(original: Any, arguments: Any, keywords: Any) -> Any:
    if here.in_function:
        is_traced = here.in_step and here.is_streaming and not sys.modules["tensorflow"].executing_eagerly()
        fetch = functools.partial(original, *arguments, **keywords)
        return _next_in_graph(fetch) if is_traced else fetch()
    if here.fitting and not here.is_streaming:
        return original(*arguments, **keywords)
    start, batch = now(), original(*arguments, **keywords)
    end, state = now(), vars(arguments[0])
    if here.in_step:
        here.waited += end - start
        return batch
    site, steps, since = state.get("_slowpath_last") or (users_line(), watch.steps, end)
    if watch.steps > steps and not here.fitting:  # the loop's body took a step
        loop = watch.loops.setdefault(site, Loop("loop"))
        if loop.kind == "loop":
            loop.steps, loop.timed_steps = loop.steps + 1, loop.timed_steps + 1
            loop.seconds += end - since
            loop.waiting_seconds += end - start
    state["_slowpath_last"] = (site, watch.steps, end)
    return batch


def _next_in_graph(fetch: Callable[[], Any]) -> Any:
    """Keras 2 fetches each batch inside the traced step, where only an op can read the clock."""
    tf = sys.modules["tensorflow"]
    settings = sys.modules["tensorflow.python.framework.config"]
    forbids_clocks = getattr(settings, "is_op_determinism_enabled", bool)()
    if here.graph_clock is None or tf.distribute.has_strategy() or forbids_clocks:
        return fetch()
    start = tf.timestamp()
    with tf.control_dependencies([start]):
        batch = fetch()
    with tf.control_dependencies(list(filter(tf.is_tensor, tf.nest.flatten(batch, expand_composites=True)))):
        here.graph_clock.assign_add(tf.timestamp() - start, read_value=False)
    return batch


def hold_first(name: str) -> None:
    """Hand the script's first model over, with its data if any is left."""
    live, first = importlib.import_module(".live", __package__), watch.first
    assert first is not None
    try:
        live.hold(name, first.model, first.x, first.y, first.batch_size or KERAS_BATCH)
    except Exception:
        live.hold(name, first.model, None, None, KERAS_BATCH)


TRAINER = {
    "fit": _fit,
    "make_train_function": _make_train_function,
    "predict": _predict,
    "predict_on_batch": _predict_on_batch,
    "train_on_batch": _train_on_batch,
}
FUNCTION = {"__call__": _call_function}
HOOKS: dict[str, dict[str, Any]] = {
    "keras.src.backend.tensorflow.trainer": TRAINER,
    **{
        f"{root}.engine.training": TRAINER
        for root in ("keras", "keras.src", "tf_keras.src", "tensorflow.python.keras")
    },
    "tensorflow.python.eager.backprop": {"gradient": _gradient},
    "tensorflow.python.eager.def_function": FUNCTION,
    "tensorflow.python.eager.polymorphic_function.polymorphic_function": FUNCTION,
    "tensorflow.python.data.ops.iterator_ops": dict.fromkeys(
        ["__next__", "get_next", "get_next_as_optional"], _next_batch
    ),
}
