"""The range of each channel of a model's tensors, on some inputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..protocol import load_calls, save_arrays
from .runtime import Runtime, bind


def calibrate(
    source: dict[str, Any], signature: str, tensors: list[int], path: str, shapes: list[Any]
) -> None:
    """Makes the calls in `path`, and leaves there each tensor's lows and highs along its last axis."""
    layout = source["signatures"][signature]
    subgraph = [layout["subgraph"]] if layout["subgraph"] else []
    runtime = Runtime(threads=1, xnnpack=False)  # the delegate hides its inner tensors
    interpreter = runtime.interpreter(source["path"], xnnpack=False, experimental_preserve_all_tensors=True)
    seen: dict[str, Any] = {}
    for feeds in load_calls(path, shapes):
        bind(interpreter, signature, layout, feeds)()
        for index in tensors:
            try:
                ends = _ends(np.atleast_1d(interpreter.get_tensor(index, *subgraph)))
            except ValueError:  # it is empty
                continue
            known = seen.get(str(index), ends)
            if known.shape != ends.shape:  # its last axis is dynamic
                known, ends = (np.array([[each[0].min()], [each[1].max()]]) for each in (known, ends))
            seen[str(index)] = np.stack([np.minimum(known[0], ends[0]), np.maximum(known[1], ends[1])])
    save_arrays(path, seen)


def _ends(values: Any) -> Any:
    """An axis at a time, as NumPy is slow to reduce many short rows."""
    lows = highs = values
    while lows.ndim > 1:
        lows, highs = (lows[0], highs[0]) if len(lows) == 1 else (lows.min(0), highs.max(0))
    if not lows.size:
        raise ValueError("empty")
    return np.stack([lows, highs])
