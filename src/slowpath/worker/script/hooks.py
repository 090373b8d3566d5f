"""Wrapping Keras, tf.function and tf.data as the script imports them."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from typing import Any, Callable

from .data_hooks import ITERATOR
from .function_hooks import FUNCTION, TAPE
from .keras_hooks import KERAS_BATCH, TRAINER
from .state import watch
from .watch import Enough, Watch

__all__ = ["Enough", "hold_first", "install"]

HOOKED_CLASSES = ("Model", "Trainer", "TensorFlowTrainer", "Function", "OwnedIterator", "GradientTape")
HOOKS: dict[str, dict[str, Any]] = {
    "keras.src.backend.tensorflow.trainer": TRAINER,
    **{
        f"{root}.engine.training": TRAINER
        for root in ("keras", "keras.src", "tf_keras.src", "tensorflow.python.keras")
    },
    "tensorflow.python.eager.backprop": TAPE,
    "tensorflow.python.eager.def_function": FUNCTION,
    "tensorflow.python.eager.polymorphic_function.polymorphic_function": FUNCTION,
    "tensorflow.python.data.ops.iterator_ops": ITERATOR,
}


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
                if module.__name__ == name:
                    _hook_classes(module, HOOKS[name])

            spec.loader.exec_module = run_and_hook
        return spec


def _hook_classes(module: Any, hooks: dict[str, Any]) -> None:
    for kind in set(filter(inspect.isclass, vars(module).values())):
        is_wanted = kind.__module__ == module.__name__ and kind.__name__ in HOOKED_CLASSES
        if is_wanted and set(hooks) <= set(vars(kind)):
            for name, hook in hooks.items():
                setattr(kind, name, _hooked(vars(kind)[name], hook))


def _hooked(original: Any, hook: Callable[..., Any]) -> Any:
    @functools.wraps(original)
    def method(*arguments: Any, **keywords: Any) -> Any:
        return original(*arguments, **keywords) if watch.is_over else hook(original, arguments, keywords)

    return method


def hold_first(name: str) -> None:
    """Hand the script's first model over, with its data if any is left."""
    live, first = importlib.import_module("..keras.live", __package__), watch.first
    assert first is not None
    try:
        live.hold(name, first.model, first.x, first.y, first.batch_size or KERAS_BATCH)
    except Exception:
        live.hold(name, first.model, None, None, KERAS_BATCH)
