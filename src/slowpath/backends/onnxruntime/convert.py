"""From a TensorFlow or LiteRT model to ONNX."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from slowpath.backends.optional import port_names
from slowpath.formats.converted import Interface, OnnxModel
from slowpath.formats.litert.model import LiteRTModel
from slowpath.formats.model import Model
from slowpath.measure.inputs.port_map import PortMap
from slowpath.measure.pool import WorkerPool
from slowpath.passes import convertible
from slowpath.passes.base import PassContext
from slowpath.processes.interpreters import choose_interpreter

CONVERTER = ("tf2onnx", "tensorflow")
_made: WeakKeyDictionary[Model, OnnxModel] = WeakKeyDictionary()  # OpenVINO reads them too


def to_onnx(model: Model, ports: PortMap, interface: Interface, pool: WorkerPool) -> OnnxModel:
    if model not in _made:
        _made[model] = _converted(model, ports, interface, pool)
    return _made[model]


def _converted(model: Model, ports: PortMap, interface: Interface, pool: WorkerPool) -> OnnxModel:
    if not isinstance(model, LiteRTModel):
        model = convertible.repaired(model, ports.second.signature, PassContext(pool), convertible.FOR_ONNX)
    source, path = model.source(pool.new_path("runnable")), pool.new_path("converted.onnx")
    request = {"flags": _flags(model, source, ports.second.signature), **port_names(ports, source)}
    # tf2onnx changes TensorFlow's global state. With settings of its own, its worker is never timed.
    apart = pool.for_converting("tensorflow").variant(
        interpreter=choose_interpreter(pool.options.python, CONVERTER[:1]),
        environment=(("ORT_DISABLE_TELEMETRY", "1"),),
    )
    apart.spare_worker().job(
        "onnxruntime.convert", "convert", "converting to ONNX", target=str(path), **request
    )
    return OnnxModel(path, interface)


def _flags(model: Model, source: dict[str, Any], signature: str) -> list[str]:
    if isinstance(model, LiteRTModel):
        return [f"--tflite={source['path']}"]
    if source["tags"] is not None:
        tags = ",".join(source["tags"])
        return [f"--saved-model={source['path']}", f"--tag={tags}", f"--signature_def={signature}"]
    layout = source["signatures"][signature]
    inputs = ",".join(spec["tensor"] for spec in layout["inputs"].values())
    return [
        f"--graphdef={source['path']}",
        f"--inputs={inputs}",
        f"--outputs={','.join(layout['outputs'].values())}",
    ]
