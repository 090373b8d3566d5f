"""NumPy's files: a .npy, a .npz, or a folder of them."""

from __future__ import annotations

from pathlib import Path
from tokenize import TokenError

import numpy as np

from slowpath.formats.archives import DAMAGE, check_zip
from slowpath.graph.view import Array, Graph
from slowpath.measure.inputs.dataset import TAKEN, Dataset, described, fits, rows_to_keep
from slowpath.measure.inputs.folders import Files, Unreadable, kinds_in
from slowpath.results import limits
from slowpath.results.errors import SlowpathError
from slowpath.results.wording import count

NPY, NPZ = b"\x93NUMPY", b"PK"
HOW_TO_SAVE = "Save plain arrays with numpy.save, or with numpy.savez under the inputs' names."


def read_arrays(path: Path) -> dict[str, Array]:
    """By name. A .npy's one array has none."""
    try:
        return _loaded(path)
    except Unreadable as cause:
        raise SlowpathError(f"{path} is {cause}.", HOW_TO_SAVE) from None


def read_array_files(files: Files, graph: Graph, batch: int) -> Dataset:
    """A file for each input, under its name; or else a file for each example or call."""
    files.tried = len(files.paths)
    by_name = {each.stem: each for each in files.paths if each.suffix.lower() == ".npy"}
    if len(by_name) == len(files.paths) and set(graph.inputs) <= set(by_name):
        limits.GIVEN_INPUTS.check(sum(by_name[name].stat().st_size for name in graph.inputs), files.root)
        return Dataset({name: _only(read_arrays(by_name[name])) for name in graph.inputs})
    if len(files.paths) == 1:
        return Dataset(read_arrays(files.paths[0]))
    first = files.first(_loaded)
    # Files that each hold some rows of a fixed shape may differ in how many.
    shapes = [each.shape for each in graph.inputs.values()]
    shape = shapes[0] if len(shapes) == len(first) == 1 else None
    are_parts = bool(
        shape and shape[1:] and None not in shape[1:] and fits(_only(first).shape[1:], shape[1:])
    )

    def outline(arrays: dict[str, Array]) -> dict[str, object]:
        return {name: (x.shape[are_parts:], x.dtype.kind in "SU") for name, x in arrays.items()}

    def read(path: Path) -> dict[str, Array]:
        arrays = _loaded(path)
        if outline(arrays) != outline(first):
            raise Unreadable(f"{described(arrays)}, where the first has {described(first)}")
        return arrays

    rows_each = max(len(_only(first)), 1) if are_parts else 1
    needed = -(-batch // rows_each)
    most = rows_to_keep(sum(each.nbytes for each in first.values()), needed, files.root)
    kept, size = [], 0
    for arrays in files.sample(read, most, needed):
        size += sum(each.nbytes for each in arrays.values())
        limits.GIVEN_INPUTS.check(size, files.root)
        kept.append(arrays)
    joined = {name: (np.concatenate if are_parts else np.stack)([x[name] for x in kept]) for name in first}
    said = f"The arrays of {count(len(kept), 'file')} were joined, in the order of their names."
    is_one_each = not are_parts or all(len(_only(each)) == 1 for each in kept)
    return Dataset(joined, files.total if is_one_each else None, caveats=(said,))


def _only(arrays: dict[str, Array]) -> Array:
    return next(iter(arrays.values()))


def _loaded(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        is_npy = file.read(len(NPY)) == NPY
    try:
        if is_npy:  # mapped first, as a header can promise more than the file holds
            mapped = np.load(path, mmap_mode="r", allow_pickle=False)
            limits.GIVEN_INPUTS.check(mapped.nbytes, path)
            return {"": np.array(mapped)}
        with np.load(path, allow_pickle=False) as archive:
            check_zip(archive.zip, path)
            members = [Path(each.filename) for each in archive.zip.infolist() if not each.is_dir()]
            if not any(each.suffix == ".npy" for each in members):
                raise SlowpathError(
                    f"{path} is a zip archive of {kinds_in(members)}.",
                    f"Unpack an archive, or save a spreadsheet as CSV. {TAKEN}",
                )
            limits.GIVEN_INPUTS.check(sum(each.file_size for each in archive.zip.infolist()), path)
            return {name: np.asarray(array) for name, array in archive.items()}
    except (*DAMAGE, MemoryError, SyntaxError, TokenError):
        raise Unreadable("not a whole .npy or .npz file of plain arrays") from None
