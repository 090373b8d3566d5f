"""Images and WAV files for a model's input: decoded here, or by the model itself."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from slowpath.graph.view import NUMBER_TYPES, Graph, Tensor, is_float
from slowpath.measure.inputs.dataset import Dataset, model_takes, rows_to_keep
from slowpath.measure.inputs.folders import IMAGE, Files
from slowpath.measure.inputs.value_range import Range
from slowpath.results import limits
from slowpath.results.errors import SlowpathError
from slowpath.results.wording import count


def read_media(files: Files, graph: Graph, wanted: Range | None, batch: int) -> Dataset:
    kinds = [each.dtype for each in graph.inputs.values()]
    if len(kinds) != 1 or not (kinds[0] in (*NUMBER_TYPES, "string") or is_float(kinds[0])):
        raise SlowpathError(
            f"{files.root} holds {count(len(files.paths), files.kind)}, which can fill one input of numbers "
            f"or strings. {model_takes(graph)}",
            "Save an array for each input with numpy.savez, under the inputs' names.",
        )
    [(name, tensor)] = graph.inputs.items()
    if tensor.dtype == "string":
        if wanted:
            raise SlowpathError(f"Input {name} decodes the files itself.", "Leave out --input-range.")
        return _encoded(files, name, tensor, batch)
    # Pillow and SciPy are slow to import.
    if files.kind == IMAGE:
        from slowpath.measure.inputs.images import read_images

        return read_images(files, name, tensor, wanted, batch)
    from slowpath.measure.inputs.sounds import read_sounds

    return read_sounds(files, name, tensor, wanted, batch)


def _encoded(files: Files, name: str, tensor: Tensor, batch: int) -> Dataset:
    sizes = [each.stat().st_size for each in files.paths[:: -(-len(files.paths) // limits.SAMPLED_FILES)]]
    most = rows_to_keep(sum(sizes) // len(sizes), batch, files.root)
    rows = np.array(list(files.sample(Path.read_bytes, most, batch)), object)
    rows = rows.reshape(-1, *[1] * len((tensor.shape or ())[1:]))
    said = f"Input {name} takes strings, and got the encoded bytes of {count(len(rows), files.kind)}."
    return Dataset({name: rows}, files.total, True, (said,))
