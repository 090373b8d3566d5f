"""Running a model in OpenVINO. A load.py holds a copy of these functions, so it runs what was timed."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any, Callable

from ..by_shape import by_shape


def import_runtime() -> Any:
    """On import it reports to Intel and writes to the home folder, unless it finds no telemetry package."""
    modules: Any = sys.modules
    present = modules.get("openvino_telemetry")
    modules["openvino_telemetry"] = None
    try:
        return importlib.import_module("openvino")
    finally:
        del modules["openvino_telemetry"]
        if present:
            modules["openvino_telemetry"] = present


def open_model(
    path: str, threads: int, outputs: list[str], timed: list[Any], precision: str
) -> Callable[[Any], Any]:
    core = import_runtime().Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # pinned, it shares the first cores with every other such process
        # Left alone, it computes in 16 bits where the processor can, and rounds activations to 8.
        "INFERENCE_PRECISION_HINT": precision,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
        "KV_CACHE_PRECISION": precision,
    }

    def build(shapes: Any) -> Callable[[Any], Any]:
        model = core.read_model(os.path.join(path, "model.xml"))
        if shapes and model.is_dynamic():
            model.reshape(shapes)
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        return lambda inputs: dict(zip(outputs, request.infer(inputs, share_inputs=True).to_tuple()))

    return by_shape(build, timed)
