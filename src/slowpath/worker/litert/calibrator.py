"""The ranges of a model's tensors, on some inputs."""

from __future__ import annotations

import time
from typing import Any, Iterator

import numpy as np

from ..protocol import load_calls, save_arrays
from .runtime import Runtime, bind

SAMPLED = 4096  # values of a tensor, for its quartile


def calibrate(
    source: dict[str, Any], signature: str, tensors: list[int], path: str, shapes: list[Any]
) -> None:
    """Makes the calls in `path`, and leaves there each tensor's lows and highs along its last axis."""
    seen: dict[str, Any] = {}
    for index, values in _watch(source, signature, tensors, load_calls(path, shapes)):
        ends = _ends(values)
        known = seen.get(str(index), ends)
        if known.shape != ends.shape:  # its last axis is dynamic
            known, ends = (np.array([[each[0].min()], [each[1].max()]]) for each in (known, ends))
        seen[str(index)] = np.stack([np.minimum(known[0], ends[0]), np.maximum(known[1], ends[1])])
    save_arrays(path, seen)


def survey(
    source: dict[str, Any], signature: str, tensors: list[Any], path: str, shapes: list[Any], seconds: float
) -> list[Any]:
    """Each tensor's index and `magnitudes`, over as many of the calls in `path` as fit in `seconds`.

    A tensor is given as its index, its scale and zero point, and whether its rows matter.
    """
    details = {each[0]: each[1:] for each in tensors}
    seen: dict[int, list[Any]] = {}
    for index, values in _watch(source, signature, list(details), load_calls(path, shapes), seconds):
        scale, zero, by_row = details[index]
        real = values if values.dtype.kind == "f" else (values.astype(np.float32) - zero) * np.float32(scale)
        seen.setdefault(index, []).append(magnitudes(real, by_row))
    pooled = ((index, np.min(rows, 0), np.max(rows, 0)) for index, rows in seen.items())
    return [[index, least[0], most[1], *least[2:]] for index, least, most in pooled]


def magnitudes(values: Any, by_row: bool = False) -> list[float]:
    """Of the finite values: the lowest, the highest, the least and the lower quartile of the sizes that are
    not zero, and the lowest of the rows' highest.
    """
    row_high = values.max(-1).min() if by_row else -np.inf
    low, high = values.min(), values.max()
    if not np.isfinite([low, high]).all():
        values = np.where(np.isfinite(values), values, 0)
        low, high = values.min(), values.max()
    sizes = np.abs(values).ravel()
    least = sizes.min() or np.where(sizes > 0, sizes, np.inf).min()
    # At random, as a stride could keep to one channel.
    sample = (
        sizes[np.random.RandomState(0).randint(0, sizes.size, SAMPLED)] if sizes.size > SAMPLED else sizes
    )
    sample = np.sort(sample[sample > 0])
    quartile = sample[len(sample) // 4] if len(sample) else least
    return [float(each) for each in (low, high, least, quartile, row_high)]


def _watch(
    source: dict[str, Any], signature: str, tensors: list[int], calls: list[Any], seconds: float = np.inf
) -> Iterator[tuple[int, Any]]:
    """The values of those that are not empty, call by call."""
    layout, deadline = source["signatures"][signature], time.monotonic() + seconds
    subgraph = [layout["subgraph"]] if layout["subgraph"] else []
    runtime = Runtime(threads=1, xnnpack=False)  # the delegate hides its inner tensors
    interpreter = runtime.interpreter(source["path"], xnnpack=False, experimental_preserve_all_tensors=True)
    for feeds in calls:
        bind(interpreter, signature, layout, feeds)()
        for index in tensors:
            try:
                values = np.atleast_1d(interpreter.get_tensor(index, *subgraph))
            except ValueError:
                continue
            if values.size:
                yield index, values
        if time.monotonic() > deadline:
            return


def _ends(values: Any) -> Any:
    """An axis at a time, as NumPy is slow to reduce many short rows."""
    lows = highs = values
    while lows.ndim > 1:
        lows, highs = (lows[0], highs[0]) if len(lows) == 1 else (lows.min(0), highs.max(0))
    return np.stack([lows, highs])
