"""LiteRT's real GPU accelerator, on whichever adapter the machine has."""

import atexit
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest

from slowpath.backends.litert import accelerator
from slowpath.formats.recognise import read_model
from slowpath.processes.worker import Settings, Worker
from slowpath.worker.protocol import load_arrays, save_arrays

_workers = {}


def _worker(precision="float32"):
    """A new one after a crash."""
    if precision not in _workers or not _workers[precision].alive:
        _workers[precision] = Worker(Settings(sys.executable, "litert", accelerator=precision))
        atexit.register(_workers[precision].close)
    return _workers[precision]


@cache
def _adapter():
    with tempfile.TemporaryDirectory() as folder:
        return accelerator.find_adapter(_worker(), Path(folder) / "probe.tflite")


def require_adapter():
    if _adapter() is None:
        pytest.skip("LiteRT finds no Vulkan or Metal adapter; .ci/run shows how to install a software one")


def require_float16():
    require_adapter()
    if "SwiftShader" in _adapter().name:
        pytest.skip("this adapter has no float16; .ci/run installs one that has")


def asked(path):
    """What the accelerator says of the file."""
    require_adapter()
    return accelerator.ask(_worker(), path)


def on_accelerator(path, feeds, precision="float32"):
    """The outputs in order, for inputs in order."""
    require_adapter()
    model, worker = read_model(path), _worker(precision)
    graph, arrays = model.graph(), f"{path}.npz"
    save_arrays(arrays, dict(zip(graph.inputs, feeds, strict=True)))
    worker.ask("load", "loading", slot="", source=model.source(path))
    worker.ask("call", "calling", slot="", signature=graph.signature, inputs=arrays, outputs=arrays)
    outputs = load_arrays(arrays)
    return [outputs[name] for name in graph.outputs]


def hide_adapters(monkeypatch):
    """From the workers that start from now on."""
    if sys.platform == "darwin":
        pytest.skip("Metal cannot be hidden")
    for name in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        monkeypatch.setenv(name, "no-such-driver.json")
