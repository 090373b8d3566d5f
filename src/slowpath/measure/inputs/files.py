"""The inputs that a user supplies: .npy, .npz or TFRecord."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np
from google.protobuf.message import DecodeError

from slowpath.formats.archives import DAMAGE, check_zip
from slowpath.graph.shapes import DEFAULT_BATCH
from slowpath.graph.view import Array, Graph, Shape, Tensor, is_float
from slowpath.measure.inputs.records import read_records
from slowpath.results import limits
from slowpath.results.errors import SlowpathError
from slowpath.results.wording import listed, shape_text
from slowpath.worker.selection import by_need, in_batches

MOST_CALLS = 10_000
LABEL_NAMES = ("y", "labels")
HOW_TO_SAVE = "Save plain arrays with numpy.save, or with numpy.savez under the inputs' names."


@dataclass(frozen=True)
class Given:
    """The feeds for each call, in the order to use them, and how many rows the file holds."""

    calls: list[dict[str, Array]]
    rows: int


def read_inputs(path: Path, graph: Graph) -> Given:
    try:
        arrays, records = _read_arrays(path, graph)
    except OSError as error:
        raise SlowpathError(f"{path} cannot be read: {error.strerror or error}.", "Check --inputs.") from None
    except (*DAMAGE, MemoryError, DecodeError, SyntaxError, TokenError):
        raise SlowpathError(
            f"{path} is not a whole .npy, .npz or TFRecord file of plain arrays.", HOW_TO_SAVE
        ) from None
    if graph.network and len(arrays) > len(graph.inputs):
        labels = {*LABEL_NAMES, *graph.outputs} - set(graph.inputs)
        arrays = {name: array for name, array in arrays.items() if name not in labels}
    if len(arrays) == len(graph.inputs) == 1:
        arrays = dict(zip(graph.inputs, arrays.values(), strict=True))
    if missing := [name for name in graph.inputs if name not in arrays]:
        raise SlowpathError(f"{path} has no array for the input {listed(missing)}.", HOW_TO_SAVE)
    typed = {name: _typed(name, arrays[name], each) for name, each in graph.inputs.items()}
    batch = DEFAULT_BATCH if records else None
    stacks = {name: _calls(name, typed[name], each.shape, batch) for name, each in graph.inputs.items()}
    calls = calls_in(stacks)
    rows = min((len(each) for each in stacks.values() if len(each) > 1), default=1) * rows_in(graph, calls[0])
    # A last batch that reaches back holds some rows twice.
    lengths = [
        len(typed[name]) for name, each in stacks.items() if len(each) > 1 and each.ndim > typed[name].ndim
    ]
    return Given(calls, records or min([rows, *lengths]))


def calls_in(stacks: dict[str, Array]) -> list[dict[str, Array]]:
    """From arrays that have a call in each row. One with a single row serves all."""
    many = [each for each in stacks.values() if len(each) > 1]
    order = by_need(many, min(map(len, many), default=1), MOST_CALLS)
    return [{name: each[at % len(each), ...] for name, each in stacks.items()} for at in order]


def rebatched(graph: Graph, calls: list[dict[str, Array]], batch: int) -> list[dict[str, Array]]:
    """The same rows in smaller calls. An input with no dynamic batch stays whole."""

    def stack(name: str, rows: Array) -> Array:
        is_batched = None in (graph.inputs[name].shape or ())[:1] and len(rows) > batch
        return in_batches(rows, batch) if is_batched else rows[None]

    return [
        small for feeds in calls for small in calls_in({name: stack(name, x) for name, x in feeds.items()})
    ]


def rows_in(graph: Graph, feeds: dict[str, Array]) -> int:
    """The batch of the largest input. A vector of a fixed length is one row."""
    name = max(feeds, key=lambda each: feeds[each].size, default="")
    if not name or not feeds[name].ndim:
        return 1
    return len(feeds[name]) if feeds[name].ndim > 1 or graph.inputs[name].fixed_shape is None else 1


def read_labels(path: Path, graph: Graph) -> dict[str, Array]:
    """By the name of the output, from a file that `read_inputs` took. Empty unless all are there."""
    arrays = {name: array for name, array in _read_arrays(path, graph)[0].items() if name not in graph.inputs}
    if len(graph.outputs) == 1 and (given := [arrays[name] for name in LABEL_NAMES if name in arrays]):
        return dict(zip(graph.outputs, given, strict=False))
    return {name: arrays[name] for name in graph.outputs} if set(graph.outputs) <= set(arrays) else {}


def _read_arrays(path: Path, graph: Graph) -> tuple[dict[str, Array], int | None]:
    """With the number of records, for a file of those."""
    with path.open("rb") as file:
        magic = file.read(6)
    if magic == b"\x93NUMPY":  # mapped first, as a header can promise more than the file holds
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        limits.GIVEN_INPUTS.check(mapped.nbytes, path)
        return {"": np.array(mapped)}, None
    if magic.startswith(b"PK"):
        with np.load(path, allow_pickle=False) as archive:
            check_zip(archive.zip, path)
            limits.GIVEN_INPUTS.check(sum(each.file_size for each in archive.zip.infolist()), path)
            return {name: np.asarray(array) for name, array in archive.items()}, None
    return read_records(path, graph, compressed=magic.startswith(b"\x1f\x8b\x08"))


def _typed(name: str, array: Array, tensor: Tensor) -> Array:
    """Converted to the input's type, unless that would change what the values mean."""
    is_text = array.dtype.kind in "OSU"
    if is_text and tensor.dtype == "string":
        return array
    if array.dtype.kind in "biufc" and tensor.dtype != "string":
        if tensor.quantization and array.dtype.kind == "f" and not is_float(tensor.dtype):
            return quantized(array, tensor)
        with np.errstate(all="ignore"):
            converted = array.astype("float32" if tensor.dtype == "bfloat16" else tensor.dtype)
        if is_float(tensor.dtype) or np.array_equal(converted, array):
            return converted
    raise SlowpathError(
        f"Input {name} is {tensor.dtype}, which cannot hold the {array.dtype} values given for it.",
        f"Save that array as {tensor.dtype}.",
    )


def quantized(amounts: Array, tensor: Tensor) -> Array:
    assert tensor.quantization is not None
    levels = np.round(amounts / tensor.quantization.scale + tensor.quantization.zero_point)
    return np.asarray(np.clip(levels, np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max), tensor.dtype)


def fits(sizes: tuple[int, ...], shape: Shape | None) -> bool:
    if shape is None:
        return True
    return len(sizes) == len(shape) and all(
        want in (None, have) for have, want in zip(sizes, shape, strict=True)
    )


def _calls(name: str, array: Array, shape: Shape | None, free_batch: int | None) -> Array:
    """A stack of the array as it is, of one example, of the calls that it stacks, or of its batches."""
    if array.size and fits(array.shape, shape):
        is_long = free_batch and array.ndim and len(array) > free_batch and not (shape and shape[0])
        return in_batches(array, free_batch) if free_batch and is_long else array[None]
    if array.size and fits((1, *array.shape), shape):
        return array[None, None]
    if array.size and array.ndim and fits(array.shape[1:], shape):
        return array
    if shape and shape[0] and array.ndim > 1 and len(array) > shape[0] and fits(array.shape[1:], shape[1:]):
        return np.asarray(in_batches(array, shape[0]))
    raise SlowpathError(
        f"Input {name} takes {shape_text(shape)}, and the array given for it is {shape_text(array.shape)}.",
        "Reshape the array.",
    )
