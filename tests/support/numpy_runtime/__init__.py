"""All that a third runtime needs in slowpath's own process: a format, a conversion and a backend."""

from functools import reduce
from pathlib import Path

import numpy as np

from slowpath.backends.base import Backend
from slowpath.backends.plans import PREDICT
from slowpath.backends.registry import BACKENDS
from slowpath.formats import recognise
from slowpath.formats.model import Model
from slowpath.graph.view import Graph, Tensor
from slowpath.passes.base import Pass, PassResult
from slowpath.results.errors import Reason, Refusal


class Matrix(Model):
    format, runtime, suffix = "matrix", "numpy", ".npy"
    signatures, has_state = ("default",), False

    def _read_graph(self, signature):
        x, y = ((None, size) for size in np.load(self.path).shape)
        return Graph(signature, {"x": Tensor("x", "float32", x)}, {"y": Tensor("y", "float32", y)}, [])

    def source(self, spare_path):
        return {"path": str(self.path)}


def convert_from(model, graph, error=0.0):
    def convert(model, context):
        if {op.operation for op in graph.ops} != {"fully_connected"}:
            raise Refusal(Reason.UNSUPPORTED, "NumPy takes only dense layers.")
        path = context.pool.new_path("converted.npy")
        np.save(path, reduce(np.matmul, (op.inputs[1].values.T for op in graph.ops)) + error)
        return PassResult(Matrix(path))

    return Pass("numpy", 1e-4, convert, converts=True)


def loader(loaded, settings):
    return [], [
        "matrix = np.load(path)",
        *PREDICT,
        "    return {'y': inputs['x'] @ matrix}",
    ]


NUMPY = Backend(
    name="numpy",
    title="NumPy",
    takes="a .npy matrix",
    package="numpy",
    modules=("numpy",),
    worker_module="numpy_worker",
    loader=loader,
    convert_from=convert_from,
)


def register(monkeypatch, backend=NUMPY):
    monkeypatch.setitem(BACKENDS, backend.name, backend)
    read_file = recognise._read_file  # where a format's file is told from the others
    monkeypatch.setattr(
        recognise, "_read_file", lambda path: (Matrix if path.suffix == ".npy" else read_file)(path)
    )
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")
