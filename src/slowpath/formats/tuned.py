"""Reading a folder that `tune` wrote."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from slowpath.formats.converted import ConvertedModel, Interface, OnnxModel, OpenVinoModel
from slowpath.formats.model import Model
from slowpath.formats.recognise import LOADER, SETTINGS, Located, is_tuned, read_model
from slowpath.results.errors import SlowpathError, reading_from
from slowpath.results.options import PathLike
from slowpath.results.tuning import RunSettings

CONVERTED = {each.runtime: each for each in (OnnxModel, OpenVinoModel)}
# All that `tune` writes. Another, such as LD_PRELOAD, would let a folder run code.
VARIABLES = ("TF_ENABLE_ONEDNN_OPTS", "TF_XLA_FLAGS", "XLA_FLAGS")


@dataclass(frozen=True)
class Tuned:
    """`shapes` are those that it was measured at, by the original's names."""

    located: Located
    settings: RunSettings
    signature: str
    shapes: dict[str, tuple[int, ...]]


def described(model: Model) -> dict[str, Any]:
    """What settings.json must hold for the model to be read again."""
    return {"interface": asdict(model.interface)} if isinstance(model, ConvertedModel) else {}


def read_tuned(given: PathLike) -> Tuned | None:
    """None for any other path."""
    folder = Path(given)
    if not is_tuned(folder):
        return None
    try:
        with reading_from(folder / SETTINGS):
            stored = json.loads((folder / SETTINGS).read_text(encoding="utf-8"))
        path, kind = folder / Path(stored["model"]).name, CONVERTED.get(stored["runtime"])
        if not path.exists():
            raise SlowpathError(f"{folder} has lost its {path.name}.", "Run `slowpath tune` again.")
        model = kind(path, Interface.from_json(stored["interface"])) if kind else read_model(path)
        variables = {name: str(value) for name, value in stored["variables"].items() if name in VARIABLES}
        threads = stored["threads"] and int(stored["threads"])
        device = "gpu" if stored.get("device") == "gpu" else None
        settings = RunSettings(threads, stored["onednn"], stored["xnnpack"], variables, device)
        shapes = {name: tuple(map(int, each)) for name, each in stored["measured_on"]["shapes"].items()}
        return Tuned(Located(os.fspath(given), path, folder, model), settings, stored["signature"], shapes)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise SlowpathError(
            f"{folder} has a {LOADER}, but its {SETTINGS} is not as `tune` writes it.",
            "Run `slowpath tune` again, or give the model inside.",
        ) from None
