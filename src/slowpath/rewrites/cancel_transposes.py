"""Transposes pushed through the ops that work on any layout, until they meet and cancel."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from slowpath.formats.litert import flatbuffer
from slowpath.formats.litert import relayout as litert
from slowpath.formats.litert.editor import require_movable_ops
from slowpath.formats.litert.model import LiteRTModel
from slowpath.formats.model import GetWorker, Model
from slowpath.formats.tensorflow import relayout as tensorflow
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.measure.outputs import EXACT
from slowpath.results.errors import Reason, Refusal
from slowpath.rewrites.rewrite import ModelRewrite

NAME = "cancel-transposes"
NOTHING_CANCELS = "No transpose can be moved so that fewer elements get transposed."


def cancel_transposes(signature: str, transposes: Iterable[str] = ()) -> ModelRewrite:
    return ModelRewrite(NAME, EXACT, partial(_write, signature), tuple(transposes))


def _write(signature: str, model: Model, path: Path, get_worker: GetWorker) -> None:
    if isinstance(model, LiteRTModel):
        _write_litert(model, signature, path)
    elif isinstance(model, TensorFlowModel):
        _write_tensorflow(model, signature, path)
    else:
        raise Refusal(
            Reason.USER_CODE,
            "A Keras model's transposes are in its layers' code. Export it, and fix the export.",
        )


def _write_litert(model: LiteRTModel, signature: str, path: Path) -> None:
    tree = flatbuffer.parse(model.path)
    require_movable_ops(tree)
    if not litert.cancel_transposes(tree, model.graph(signature)):
        raise Refusal(Reason.UNSUPPORTED, NOTHING_CANCELS)
    flatbuffer.write(tree, path, attachments_from=model.path)


def _write_tensorflow(model: TensorFlowModel, signature: str, path: Path) -> None:
    fed = model.nodes_fed()

    def edit(graph_def: Any, objects: Any) -> None:
        graph, named = model.graph(signature), model.nodes_named_outside()
        if not tensorflow.cancel_transposes(graph_def, graph, named, fed, is_frozen=objects is None):
            raise Refusal(Reason.UNSUPPORTED, NOTHING_CANCELS)

    model.write_edited(path, edit)
