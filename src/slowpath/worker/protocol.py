"""What both ends of a worker's pipe agree on: one JSON object a line, with arrays in files beside it."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np

# Starts each reply, since start-up hooks in the user's environment may print to the same pipe.
MARKER = b"@slowpath "


def save_arrays(path: str, arrays: Mapping[str, Any]) -> None:
    """Store arrays without pickling, in a form that every NumPy version reads."""
    stored: dict[str, Any] = {"names": np.array(list(arrays), dtype=str)}
    for index, array in enumerate(map(_as_array, arrays.values())):
        if array.dtype.kind in "OSU":
            # NumPy's own strings drop trailing zero bytes, which WAV files and protos can end in.
            items = [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
            lengths = np.array([len(item) for item in items], dtype=np.int64)
            stored[f"lengths{index}"] = lengths.reshape(array.shape)
            array = np.frombuffer(b"".join(items), dtype=np.uint8)
        elif array.dtype.name == "bfloat16":
            array = array.astype(np.float32)
        stored[f"data{index}"] = array
    with open(path, "wb") as file:
        np.savez(file, **stored)


def load_arrays(path: str) -> dict[str, Any]:
    arrays = {}
    with np.load(path, allow_pickle=False) as stored:
        for index, name in enumerate(stored["names"]):
            array = stored[f"data{index}"]
            if f"lengths{index}" in stored.files:
                array = _split_strings(array.tobytes(), stored[f"lengths{index}"])
            arrays[str(name)] = array
    return arrays


def save_calls(path: str, calls: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The arrays of many calls, joined by name. Returns their shapes, which `load_calls` needs."""
    arrays = [{name: _as_array(value) for name, value in each.items()} for each in calls]
    names = arrays[0] if arrays else {}
    save_arrays(path, {name: np.concatenate([each[name].ravel() for each in arrays]) for name in names})
    return [{name: array.shape for name, array in each.items()} for each in arrays]


def load_calls(path: str, shapes: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    calls: list[dict[str, Any]] = [{} for _ in shapes]
    for name, joined in load_arrays(path).items():
        ends = np.cumsum([np.prod(each[name], dtype=np.int64) for each in shapes])
        for call, each, piece in zip(calls, shapes, np.split(joined, ends[:-1])):
            call[name] = piece.reshape(each[name])
    return calls


def _as_array(value: Any) -> Any:
    return np.array(value, dtype=object) if isinstance(value, bytes) else np.asarray(value)


def _split_strings(joined: bytes, lengths: Any) -> Any:
    strings = np.empty(lengths.size, dtype=object)
    start = 0
    for index, length in enumerate(lengths.flat):
        strings[index] = joined[start : start + length]
        start += length
    return strings.reshape(lengths.shape)


class KerasMissing(Exception):
    """Its text is the major version. A reply's `kind` names these classes, so no sentence is parsed."""


class CustomObjectsFailed(Exception):
    """Its text is the error that the user's file raised."""


class CustomObjectsMissing(Exception):
    """Its text is their names, with spaces between."""
