"""OpenVINO, on the CPU."""

from __future__ import annotations

from dataclasses import replace

from slowpath.backends.base import Backend
from slowpath.backends.onnxruntime.convert import CONVERTER, to_onnx
from slowpath.backends.openvino.lossy import in_bfloat16
from slowpath.backends.optional import conversion, install_line, loader_from, objection_to, port_names
from slowpath.backends.plans import Route, Source
from slowpath.formats.converted import Interface, OpenVinoModel
from slowpath.formats.model import Model
from slowpath.measure.inputs.port_map import PortMap
from slowpath.measure.pool import WorkerPool
from slowpath.worker.openvino import session

NAME, TITLE = "openvino", "OpenVINO"


def _routes(source: Source) -> list[Route]:
    """Its readers differ in the ops that they take and in the graph that they make, so both race."""
    objection = objection_to(source)
    indirect = conversion(NAME, TITLE, source, _by_way_of_onnx)
    return [
        Route(conversion(NAME, TITLE, source, _to_ir), objection),
        Route(
            replace(indirect, earlier=(*indirect.earlier, "onnx")),
            objection or install_line("onnxruntime", source.python, CONVERTER) or "",
            is_detour=True,
        ),
    ]


def _to_ir(model: Model, ports: PortMap, interface: Interface, pool: WorkerPool) -> Model:
    source, path = model.source(pool.new_path("runnable")), pool.new_path("converted")
    shapes = {
        name: [-1 if size is None else size for size in port.shape]
        for name, port in interface.inputs.items()
        if port.shape
    }
    request = {"path": source["path"], "shapes": shapes, "target": str(path), **port_names(ports, source)}
    pool.for_converting(NAME).spare_worker().task("convert", "converting for OpenVINO", **request)
    return OpenVinoModel(path, interface)


def _by_way_of_onnx(model: Model, ports: PortMap, interface: Interface, pool: WorkerPool) -> Model:
    onnx = to_onnx(model, ports, interface, pool)
    return _to_ir(onnx, PortMap.of(ports.first, onnx.graph(), with_outputs=True), interface, pool)


OPENVINO = Backend(
    name=NAME,
    title=TITLE,
    takes="OpenVINO's IR",
    package="openvino",
    modules=("openvino",),
    loader=loader_from(session, "import sys"),
    trace=lambda runner, graph, call, shapes, call_ms: None,
    lossy_passes=in_bfloat16,
    routes=_routes,
    not_installed=lambda python: install_line(NAME, python, ("openvino",)),
)
