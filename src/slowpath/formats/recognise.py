"""From a path, as people give it, to a model."""

from __future__ import annotations

import os
from pathlib import Path

from slowpath.formats.model import Model
from slowpath.results.errors import SlowpathError, reading_from
from slowpath.results.options import PathLike

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
GIVE_A_MODEL = "Give a .tflite, .keras or .h5 file, a SavedModel folder or a frozen GraphDef."
HDF5, ZIP = b"\x89HDF", b"PK\x03\x04"
OTHER_FORMATS = {
    ZIP: ("a zip archive", "Unpack it, and give the model inside."),
    b"\x1f\x8b": ("a gzip archive", "Unpack it, and give the model inside."),
    b"version https://git-lfs": ("a Git LFS pointer", "Run `git lfs pull` to fetch the model itself."),
}


def read_model(given: PathLike) -> Model:
    path = Path(given)
    with reading_from(path):
        return _read_folder(path) if path.is_dir() else _read_file(path)


def _read_folder(folder: Path) -> Model:
    from slowpath.formats.tensorflow.saved_model import SavedModel

    versions = sorted(
        (item for item in folder.iterdir() if item.name.isdecimal()), key=lambda v: -int(v.name)
    )
    for candidate in [folder, *versions]:  # TF Serving takes the highest version too
        for name in SAVED_MODEL_FILES:
            if (candidate / name).is_file():
                _first_bytes(candidate / name)
                return SavedModel(candidate / name)
    raise SlowpathError(f"{folder} is a folder with no saved_model.pb in it.", GIVE_A_MODEL)


def _read_file(path: Path) -> Model:
    head = _first_bytes(path)
    if head[4:8] == b"TFL3":
        from slowpath.formats.litert.model import LiteRTModel

        return LiteRTModel(path)
    if path.name in SAVED_MODEL_FILES:
        return _read_folder(path.parent)
    if head.startswith((HDF5, ZIP)):
        from slowpath.formats.keras.archive import KerasArchive, is_keras_archive
        from slowpath.formats.keras.hdf5 import KerasHdf5

        if head.startswith(HDF5):
            return KerasHdf5(path)
        if is_keras_archive(path):
            return KerasArchive(path)
    for magic, (what, next_step) in OTHER_FORMATS.items():
        if head.startswith(magic):
            raise SlowpathError(f"{path} is {what}, not a model that slowpath reads.", next_step)

    from slowpath.formats.tensorflow.frozen import FrozenGraph, looks_like_graph_def

    if path.suffix.lower() != ".tflite" and looks_like_graph_def(path, head):
        return FrozenGraph(path)
    raise SlowpathError(f"{path} is not a model that slowpath reads.", GIVE_A_MODEL)


def _first_bytes(path: Path) -> bytes:
    os.stat(path)
    if not path.is_file():  # opening a pipe would wait for ever
        raise SlowpathError(f"{path} is not a regular file.", GIVE_A_MODEL)
    with path.open("rb") as file:
        head = file.read(4096)
    if not head:
        raise SlowpathError(f"{path} is empty.", "Export or download the model again.")
    return head
