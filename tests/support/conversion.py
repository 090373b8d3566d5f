"""Converting to LiteRT as `tune` does, with nothing verified or timed."""

import itertools
import tempfile
from pathlib import Path
from types import SimpleNamespace

from slowpath.formats.recognise import read_model
from slowpath.passes.base import PassContext
from slowpath.passes.convert import to_litert


def context_for(path, worker):
    scratch, numbers = Path(tempfile.mkdtemp(dir=path.parent)), itertools.count()
    pool = SimpleNamespace(
        new_path=lambda name: scratch / f"{next(numbers)}-{name}",
        spare_worker=lambda: worker,
        say=lambda message: None,
    )
    return PassContext(pool)


def converted(path, worker):
    """The model that the pass makes of a SavedModel or a frozen graph."""
    model = read_model(path)
    return to_litert(model.graph()).run(model, context_for(path, worker)).model
