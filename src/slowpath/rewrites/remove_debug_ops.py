"""A TensorFlow graph without its assertions, numeric checks and prints."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from slowpath.formats.model import GetWorker, Model
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.formats.tensorflow.strip_debugging import strip_debugging
from slowpath.graph.view import Op
from slowpath.measure.outputs import EXACT
from slowpath.results.errors import Reason, Refusal
from slowpath.rewrites.rewrite import ModelRewrite

GIVES_UP = "the model no longer checks or prints its values"


def remove_debug_ops(ops: Sequence[Op]) -> ModelRewrite:
    def write(model: Model, path: Path, get_worker: GetWorker) -> None:
        if not isinstance(model, TensorFlowModel):
            raise Refusal(Reason.FORMAT, "Debug ops are removed only from a SavedModel or a GraphDef.")
        protected = model.nodes_named_outside()
        model.write_edited(path, lambda graph_def, _: strip_debugging(graph_def, ops, protected))

    return ModelRewrite("remove-debug-ops", EXACT, write, tuple(op.name for op in ops), GIVES_UP)
