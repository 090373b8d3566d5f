"""Runs .onnx files on the CPU."""

from __future__ import annotations

from typing import Any

from ..by_shape import LoadedModel
from .session import import_runtime, open_model


class Runtime:
    def __init__(self, threads: int | None, **_: Any) -> None:
        self.version, self.threads = import_runtime().__version__, threads or 1

    def describe(self) -> dict[str, Any]:
        return {"runtime": "ONNX Runtime", "version": self.version, "threads": self.threads, "device": "cpu"}

    def load(self, source: dict[str, Any]) -> LoadedModel:
        return LoadedModel(
            "InferenceSession", open_model(threads=self.threads, **source["arguments"]), source
        )
