"""A live model's copy, with no edit."""

from __future__ import annotations

from pathlib import Path

from slowpath.formats.keras.model import Edit, KerasModel
from slowpath.formats.model import GetWorker, Model
from slowpath.measure.verify.outputs import EXACT
from slowpath.passes.base import Pass, by_format


def unchanged_copy() -> Pass:
    def write(model: KerasModel, path: Path, get_worker: GetWorker) -> Model:
        return model.edited(Edit(model.config), path, get_worker)

    return Pass("copy", EXACT, by_format({KerasModel: write}))
