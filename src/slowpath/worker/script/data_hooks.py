"""The hook on tf.data's iterators, which times the wait for each batch."""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable

from .state import here, now, watch
from .watch import Loop, users_line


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


ITERATOR = dict.fromkeys(["__next__", "get_next", "get_next_as_optional"], _next_batch)
