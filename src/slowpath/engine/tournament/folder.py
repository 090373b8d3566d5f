"""The folder that `tune` writes: the model, its settings, and the lines that load it."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, replace
from pathlib import Path

from slowpath.backends.tensorflow.loader import loader_for
from slowpath.engine.candidate import Candidate
from slowpath.engine.warm_up import with_warm_up
from slowpath.formats.output import Destination, copy_contents
from slowpath.formats.tensorflow.frozen import FrozenGraph
from slowpath.formats.tensorflow.saved_model import SavedModel
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel
from slowpath.results.errors import SlowpathError
from slowpath.results.options import PathLike
from slowpath.results.tuning import RunSettings
from slowpath.results.wording import listed

SETTINGS, LOADER = "settings.json", "load.py"
OWN_STEMS = ("model", "settings", "load", "__pycache__")
INHERITED = ("TF_ENABLE_ONEDNN_OPTS", "TF_XLA_FLAGS", "XLA_FLAGS")  # from the shell, by every worker


def destination_for(job: Job, output: PathLike) -> Destination:
    """The folder is replaced whole, so it may hold nothing but an earlier result."""
    held = sorted(os.listdir(output)) if os.path.isdir(output) else []
    is_ours = {SETTINGS, LOADER} <= set(held)
    foreign = [name for name in held if not (is_ours and Path(name).stem in OWN_STEMS)]
    if foreign:
        raise SlowpathError(
            f"{output} holds {listed(foreign)}, which `tune` did not write.", "Give a new or empty folder."
        )
    return job.destination(output, is_folder=True)


def files_of(job: Job, winner: LoadedModel) -> Path:
    """The model in the form that load.py reads."""
    model = winner.model
    if isinstance(model, FrozenGraph) and not model.graph_bytes:
        job.caveat("The result is a binary GraphDef, where the original is text.")
        return Path(winner.runner.source["path"])
    if not isinstance(model, SavedModel):
        return model.path
    if not model.has_only_callables:
        return with_warm_up(job, winner)
    job.caveat("The result has a signature for each function that was called, as load.py needs one.")
    return Path(winner.runner.source["path"])


def write_folder(job: Job, winner: Candidate, files: Path, settings: RunSettings, folder: Path) -> str:
    """Returns the loader's text."""
    whole, environment = winner.whole, job.report.environment
    name = f"model{winner.model.suffix}"
    if winner.model.runtime == "tensorflow":
        inherited = {key: os.environ[key] for key in INHERITED if key in os.environ}
        settings = replace(settings, variables=inherited | settings.variables)
    folder.mkdir()
    try:
        (folder / name).symlink_to(files.absolute(), files.is_dir())
    except OSError:
        copy_contents(files, folder / name)
    described = {
        "model": name,
        "runtime": winner.model.runtime,
        "runtime_version": whole.facts["version"],
        "signature": whole.graph.signature,
        **asdict(settings),
        "xla": winner.is_compiled,
        "rewrites": winner.recipe.steps,
        "measured_on": {"processor": environment.processor, "shapes": environment.shapes},
    }
    (folder / SETTINGS).write_text(json.dumps(described, indent=2) + "\n", encoding="utf-8")
    loader = loader_for(whole, name, settings)
    (folder / LOADER).write_text(loader, encoding="utf-8")
    return loader
