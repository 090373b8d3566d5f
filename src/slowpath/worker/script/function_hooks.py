"""The hooks on tf.function and GradientTape."""

from __future__ import annotations

import sys
from typing import Any

from . import arguments as script_arguments
from .state import here, now, watch
from .watch import Loop, Traces, is_users, users_line

KERAS_STEPS = ("train_function", "test_function", "predict_function", "one_step_on_data")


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


FUNCTION = {"__call__": _call_function}
TAPE = {"gradient": _gradient}
