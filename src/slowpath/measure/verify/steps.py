"""Holding a quantized op, alone, to one step of its output."""

from __future__ import annotations

import numpy as np

from slowpath.measure.verify.outputs import Calls
from slowpath.results.measurements import Outputs


def within_one_step(expected: Calls, actual: Calls, is_on_average: bool, tolerance: float) -> Outputs:
    """Each value, or where weights were rounded again the root mean square. `error` is in steps."""
    pairs = [(old[name], new[name]) for old, new in zip(expected, actual, strict=True) for name in old]
    if any((old.shape, old.dtype) != (new.shape, new.dtype) for old, new in pairs):
        return Outputs("different", None, tolerance, "the shape or the type of its output changes")
    gaps = np.concatenate([np.abs(old.astype(np.float64) - new).ravel() for old, new in pairs])
    steps = np.sqrt(np.mean(gaps**2)) if is_on_average else gaps.max()
    if steps > 1:
        return Outputs("different", None, tolerance, "it is off by more than one quantization step")
    words = "within one quantization step" + " on average" * bool(gaps.max() > 1)
    return Outputs("equal", float(gaps.max()), tolerance, words, lossy=bool(steps))
