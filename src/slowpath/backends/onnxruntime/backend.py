"""ONNX Runtime, on the CPU."""

from __future__ import annotations

from slowpath.backends.base import Backend
from slowpath.backends.onnxruntime.convert import CONVERTER, to_onnx
from slowpath.backends.onnxruntime.lossy import dynamic_quantization
from slowpath.backends.optional import conversion, install_line, loader_from, objection_to
from slowpath.backends.plans import Route, Source
from slowpath.worker.onnxruntime import session

NAME, TITLE = "onnxruntime", "ONNX Runtime"


def _routes(source: Source) -> list[Route]:
    return [Route(conversion(NAME, TITLE, source, to_onnx), objection_to(source))]


ONNXRUNTIME = Backend(
    name=NAME,
    title=TITLE,
    takes="an .onnx file",
    package="onnxruntime",
    modules=("onnxruntime",),
    loader=loader_from(session),
    is_thread_safe=True,
    spins_threads=True,
    trace=lambda runner, graph, call, shapes, call_ms: None,
    lossy_passes=dynamic_quantization,
    lossy_gain=2,
    routes=_routes,
    not_installed=lambda python: install_line(NAME, python, ("onnxruntime",), CONVERTER),
)
