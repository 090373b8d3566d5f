"""Putting pixels and sound into the range of values that an input wants."""

from __future__ import annotations

import numpy as np

from slowpath.graph.view import Array, Tensor, is_float
from slowpath.measure.inputs.dataset import quantized
from slowpath.results.errors import SlowpathError

Range = tuple[float, float]


def scaled(values: Array, source: Range, wanted: Range, name: str, tensor: Tensor) -> Array:
    """From one range to the other. `wanted` is in real values for a quantized input."""
    gain = (wanted[1] - wanted[0]) / (source[1] - source[0])
    amounts = values.astype(np.float32) * np.float32(gain) + np.float32(wanted[0] - source[0] * gain)
    if is_float(tensor.dtype):
        return amounts
    low, high = range_held(tensor)
    slack = (high - low) / 10 if tensor.quantization else 1  # calibration may not have seen the extremes
    if wanted[0] < low - slack or wanted[1] > high + slack:
        raise SlowpathError(
            f"Input {name} is {tensor.dtype} and holds {range_text((low, high))}, not {range_text(wanted)}.",
            "Give an --input-range inside that.",
        )
    if tensor.quantization:
        return quantized(amounts, tensor)
    return np.asarray(np.clip(np.round(amounts, 0).astype(np.float64), low, high), tensor.dtype)


def range_held(tensor: Tensor) -> Range:
    """The least and the most that an integer input can stand for."""
    ends = np.array([np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max], np.float64)
    low, high = tensor.quantization.real(ends) if tensor.quantization else ends
    return float(low), float(high)


def range_text(ends: Range) -> str:
    return " to ".join(f"{end:.0f}" if abs(end) >= 100 else f"{end:.3g}" for end in ends)
