"""Running a model in ONNX Runtime. A load.py holds a copy of these functions, so it runs what was timed."""

from __future__ import annotations

import importlib
import os
from typing import Any, Callable

from ..by_shape import by_shape


def import_runtime() -> Any:
    """Without the variable it reports to Microsoft, and keeps an identifier in the home folder."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    onnxruntime = importlib.import_module("onnxruntime")
    onnxruntime.disable_telemetry_events()  # for Windows, and for a process that had imported it already
    return onnxruntime


def open_model(path: str, threads: int, outputs: list[str], timed: list[Any]) -> Callable[[Any], Any]:
    onnxruntime = import_runtime()

    def build(shapes: Any) -> Callable[[Any], Any]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        options.log_severity_level = 3  # errors
        for name, sizes in (shapes or {}).items():
            for axis, size in enumerate(sizes):
                options.add_free_dimension_override_by_name(f"{name}_{axis}", size)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda inputs: dict(zip(outputs, session.run(outputs, inputs)))

    return by_shape(build, timed)
