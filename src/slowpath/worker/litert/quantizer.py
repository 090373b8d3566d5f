"""Int8 weights and activations, by LiteRT's own calibrator. Inputs and outputs stay float."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

import numpy as np

from ..protocol import load_arrays

# The package, its interpreter's home, and its calibrator's.
HOMES = (
    ("ai_edge_litert", "ai_edge_litert", "ai_edge_litert"),
    ("tensorflow", "tensorflow.lite.python", "tensorflow.lite.python.optimize"),
)


def quantize(source: dict[str, Any], signature: str, inputs: list[str], target: str) -> None:
    homes = next((each for each in HOMES if importlib.util.find_spec(each[0])), HOMES[0])
    interpreter = importlib.import_module(homes[1] + ".interpreter")
    wrapper = importlib.import_module(homes[2] + "._pywrap_tensorflow_lite_calibration_wrapper")
    if len(source["signatures"]) > 1:
        raise ValueError("the inputs cover one signature, and calibration needs data for each")
    with open(source["path"], "rb") as file:
        content = file.read()
    calibrator = wrapper.CalibrationWrapper(content, [], [])
    specs = source["signatures"][signature]["inputs"]
    order = [detail["index"] for detail in interpreter.Interpreter(source["path"]).get_input_details()]
    names = sorted(specs, key=lambda name: order.index(specs[name]["tensor"]))
    for path in inputs:
        feeds = load_arrays(path)
        arrays = [np.asarray(feeds[name], specs[name]["dtype"]) for name in names]
        calibrator.Prepare([list(each.shape) for each in arrays])
        calibrator.FeedTensor(arrays)
    float32, int8, int32 = (np.dtype(name).num for name in ("float32", "int8", "int32"))
    arguments = (float32, float32, True, int8, int32, False)  # float where it must, and scales by channel
    try:
        quantized = calibrator.QuantizeModel(*arguments, False)
    except TypeError:  # older releases have no separate choice for dense layers
        quantized = calibrator.QuantizeModel(*arguments)
    with open(target, "wb") as file:
        file.write(quantized)
