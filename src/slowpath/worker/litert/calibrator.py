"""The range of every float tensor on some inputs, by LiteRT's own calibrator."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

import numpy as np

from ..protocol import load_calls

# The package, and its calibrator's home.
HOMES = (("ai_edge_litert", "ai_edge_litert"), ("tensorflow", "tensorflow.lite.python.optimize"))


def calibrate(
    source: dict[str, Any], signature: str, order: list[str], calls: str, shapes: list[Any], target: str
) -> None:
    """Writes the model with the ranges on its tensors. `order` is that of the subgraph's inputs."""
    home = next((each for package, each in HOMES if importlib.util.find_spec(package)), HOMES[0][1])
    wrapper = importlib.import_module(home + "._pywrap_tensorflow_lite_calibration_wrapper")
    with open(source["path"], "rb") as file:
        content = file.read()
    calibrator, layout = wrapper.CalibrationWrapper(content, [], []), source["signatures"][signature]
    key, prepared = [signature] if layout["subgraph"] else [], None
    for feeds in load_calls(calls, shapes):
        types = [layout["inputs"][name]["dtype"] for name in order]
        arrays = [np.asarray(feeds[name], bytes if t == "string" else t) for name, t in zip(order, types)]
        sizes = [list(each.shape) for each in arrays]
        if sizes != prepared:  # preparing resets a model's state
            calibrator.Prepare(sizes, *key)
            prepared = sizes
        calibrator.FeedTensor(arrays, *key)
    with open(target, "wb") as file:
        file.write(calibrator.Calibrate())
