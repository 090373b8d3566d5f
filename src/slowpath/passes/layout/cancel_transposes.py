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
from slowpath.formats.recognise import read_model
from slowpath.formats.tensorflow import relayout as tensorflow
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.measure.verify.outputs import EXACT
from slowpath.passes.base import Pass, by_format

NAME = "cancel-transposes"
NOTHING_CANCELS = "No transpose can be moved so that fewer elements get transposed."


def cancel_transposes(signature: str, transposes: Iterable[str] = ()) -> Pass:
    make = by_format(
        {
            LiteRTModel: partial(_write_litert, signature),
            TensorFlowModel: partial(_write_tensorflow, signature),
        },
        otherwise="A Keras model's transposes are in its layers' code. Export it, and fix the export.",
    )
    return Pass(NAME, EXACT, make, tuple(transposes), no_match=NOTHING_CANCELS)


def _write_litert(signature: str, model: LiteRTModel, path: Path, get_worker: GetWorker) -> Model | None:
    tree = flatbuffer.parse(model.path)
    require_movable_ops(tree)
    if not litert.cancel_transposes(tree, model.graph(signature)):
        return None
    flatbuffer.write(tree, path, attachments_from=model.path)
    return read_model(path)


def _write_tensorflow(
    signature: str, model: TensorFlowModel, path: Path, get_worker: GetWorker
) -> Model | None:
    fed, changed = model.nodes_fed(), []

    def edit(graph_def: Any, objects: Any) -> None:
        graph, named = model.graph(signature), model.nodes_named_outside()
        changed.append(tensorflow.cancel_transposes(graph_def, graph, named, fed, is_frozen=objects is None))

    model.write_edited(path, edit)
    return read_model(path) if any(changed) else None
