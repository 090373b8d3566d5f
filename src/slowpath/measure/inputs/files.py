"""The inputs that a user supplies: .npy, .npz or TFRecord."""

from __future__ import annotations

import gzip
import struct
from pathlib import Path
from tokenize import TokenError

import numpy as np
from google.protobuf.message import DecodeError

from slowpath.formats.archives import DAMAGE, check_zip
from slowpath.formats.tensorflow.protos import message
from slowpath.graph.shapes import DEFAULT_BATCH
from slowpath.graph.view import Array, Graph, Shape, Tensor, is_float
from slowpath.results import limits
from slowpath.results.errors import SlowpathError
from slowpath.results.wording import listed, shape_text

MOST_SAMPLES = 8
LABEL_NAMES = ("y", "labels")
HOW_TO_SAVE = "Save plain arrays with numpy.save, or with numpy.savez under the inputs' names."


def read_inputs(path: Path, graph: Graph) -> list[dict[str, Array]]:
    """One set of feeds for each call that the file holds data for."""
    try:
        arrays = _read_arrays(path, graph)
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
    pieces = {
        name: _calls(name, _typed(name, arrays[name], each), each.shape)
        for name, each in graph.inputs.items()
    }
    calls = min((len(each) for each in pieces.values() if len(each) > 1), default=1)
    return [{name: each[index % len(each)] for name, each in pieces.items()} for index in range(calls)]


def read_labels(path: Path, graph: Graph) -> dict[str, Array]:
    """By the name of the output, from a file that `read_inputs` took. Empty unless all are there."""
    arrays = {name: array for name, array in _read_arrays(path, graph).items() if name not in graph.inputs}
    if len(graph.outputs) == 1 and (given := [arrays[name] for name in LABEL_NAMES if name in arrays]):
        return dict(zip(graph.outputs, given, strict=False))
    return {name: arrays[name] for name in graph.outputs} if set(graph.outputs) <= set(arrays) else {}


def _read_arrays(path: Path, graph: Graph) -> dict[str, Array]:
    with path.open("rb") as file:
        magic = file.read(6)
    if magic == b"\x93NUMPY":  # mapped first, as a header can promise more than the file holds
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        limits.GIVEN_INPUTS.check(mapped.nbytes, path)
        return {"": np.array(mapped)}
    if magic.startswith(b"PK"):
        with np.load(path, allow_pickle=False) as archive:
            check_zip(archive.zip, path)
            limits.GIVEN_INPUTS.check(sum(each.file_size for each in archive.zip.infolist()), path)
            return {name: np.asarray(array) for name, array in archive.items()}
    records = _read_records(path, compressed=magic.startswith(b"\x1f\x8b\x08"))
    if [tensor.dtype for tensor in graph.inputs.values()] == ["string"]:
        return {"": np.array(records, dtype=object)}
    examples = [message("Example").FromString(record).features.feature for record in records]
    arrays = {}
    for name, tensor in graph.inputs.items():
        if all(name in features and features[name].WhichOneof("kind") for features in examples):
            rows = [list(getattr(each[name], each[name].WhichOneof("kind")).value) for each in examples]
            sizes = [size or -1 for size in (tensor.shape or (None, None))[1:]]
            arrays[name] = np.array(rows, object if tensor.dtype == "string" else None).reshape(
                len(rows), *sizes
            )
    return arrays


def _read_records(path: Path, compressed: bool) -> list[bytes]:
    """Each record is its length, a checksum, the bytes and another checksum."""
    records: list[bytes] = []
    with gzip.open(path) if compressed else path.open("rb") as file:
        while len(records) < DEFAULT_BATCH and (header := file.read(12)):
            length, _ = struct.unpack("<QI", header)
            limits.GIVEN_INPUTS.check(sum(map(len, records)), path)
            data = file.read(length + 4) if length < 2**31 else b""
            if len(data) != length + 4:
                raise ValueError("cut off")
            records.append(data[:length])
    if not records:
        raise ValueError("empty")
    return records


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


def _calls(name: str, array: Array, shape: Shape | None) -> list[Array]:
    """The array as it is, as one example, as a stack of calls, or as several fixed batches."""
    if array.size and fits(array.shape, shape):
        return [array]
    if array.size and fits((1, *array.shape), shape):
        return [array[None]]
    if array.size and array.ndim and fits(array.shape[1:], shape):
        return [array[index, ...] for index in range(min(len(array), MOST_SAMPLES))]
    if shape and shape[0] and array.ndim > 1 and len(array) > shape[0] and fits(array.shape[1:], shape[1:]):
        batch = shape[0]
        return [array[at * batch : (at + 1) * batch] for at in range(min(len(array) // batch, MOST_SAMPLES))]
    raise SlowpathError(
        f"Input {name} takes {shape_text(shape)}, and the array given for it is {shape_text(array.shape)}.",
        "Reshape the array.",
    )
