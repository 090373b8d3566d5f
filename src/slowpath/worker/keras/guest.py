"""Leaving the caller's process as it was found."""

from __future__ import annotations

import random
import sys
from contextlib import ExitStack, contextmanager
from typing import Any, Iterator

import numpy as np
from tensorflow.python.eager.context import context

from . import live, runtime
from .tracing import overridden

KERAS_2_BACKENDS = ("keras.src.backend", "tf_keras.src.backend", "keras.backend")


@contextmanager
def as_a_guest() -> Iterator[None]:
    """On leaving, variables have their values back, and random numbers go on as if nothing had drawn any."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(runtime.release)
        stack.callback(live.release)
        # Other generators, as TensorFlow keeps a counter for each seed that it has been given.
        if hasattr(context(), "_rng"):
            stack.enter_context(overridden(context(), "_rng", random.Random()))
        for name in KERAS_2_BACKENDS:
            seeds: Any = getattr(sys.modules.get(name), "_SEED_GENERATOR", None)
            if getattr(seeds, "generator", None):
                stack.callback(setattr, seeds, "generator", seeds.generator)
                seeds.generator = random.Random()
        state: Any = sys.modules.get("keras.src.backend.common.global_state")
        if state:
            key = "global_seed_generator"
            stack.callback(state.set_global_attribute, key, state.get_global_attribute(key))
            state.set_global_attribute(key, None)
        yield
