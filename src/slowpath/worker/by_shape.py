"""What ONNX Runtime and OpenVINO share. A load.py holds a copy of `by_shape`."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np


def by_shape(build: Callable[[Any], Any], timed: list[Any]) -> Callable[[Any], Any]:
    """Fixed sizes run faster, so each set of `timed` shapes gets its own build. All others share one."""
    built: dict[Any, Any] = {0: build(timed[0])}  # the others wait until they are needed

    def call(inputs: Any) -> Any:
        shapes = {name: list(array.shape) for name, array in inputs.items()}
        key = timed.index(shapes) if shapes in timed else None
        if key not in built:
            built[key] = build(None if key is None else shapes)
        return built[key](inputs)

    return call


class LoadedModel:
    def __init__(self, loader: str, call: Callable[[Any], Any], source: dict[str, Any]) -> None:
        self.loader, self._call, self._dtypes = loader, call, source["dtypes"]

    def bind(self, signature: str, feeds: dict[str, Any]) -> Callable[[], Any]:
        typed = {name: np.asarray(feeds[name], dtype, order="C") for name, dtype in self._dtypes.items()}
        return lambda: self._call(typed)


def find_port(side: str, name: str, aliases: list[str], ports: list[Any]) -> int:
    """Which of `ports`, each a set of names, a converter made of this input or output."""
    for alias in aliases:
        for at, names in enumerate(ports):
            if alias in names:
                return at
    if len(ports) == 1:
        return 0
    raise ValueError(f"the converted model has no {side} for {name}")
