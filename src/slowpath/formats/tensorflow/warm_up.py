"""Where TF Serving looks for the requests that it replays before it serves a SavedModel."""

from __future__ import annotations

import os
from pathlib import Path

from slowpath.formats.output import link_or_copy
from slowpath.formats.tensorflow.saved_model import SavedModel

EXTRA, REQUESTS = "assets.extra", "tf_serving_warmup_requests"


def has_warm_up(folder: Path) -> bool:
    """Or something else in its place, which is as little to be replaced."""
    return os.path.lexists(folder / EXTRA / REQUESTS) or (folder / EXTRA).is_file()


def is_dense(model: SavedModel, signature: str) -> bool:
    layout = model.meta_graph.signature_def[signature]
    return all(info.name for info in (*layout.inputs.values(), *layout.outputs.values()))


def add_warm_up(folder: Path, requests: Path, target: Path) -> None:
    """Make `target` the model with `requests` in it. It links to the rest, so is only fit to be copied."""
    (target / EXTRA).mkdir(parents=True)
    items = [item for item in folder.iterdir() if item.name != EXTRA]
    items += (folder / EXTRA).iterdir() if (folder / EXTRA).is_dir() else []
    for item in items:
        link_or_copy(item, target / item.relative_to(folder))
    with (target / EXTRA / REQUESTS).open("xb") as file:  # "x" follows no link
        file.write(requests.read_bytes())
