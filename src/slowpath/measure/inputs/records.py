"""A TFRecord file, of any length, as arrays."""

from __future__ import annotations

import gzip
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from io import BufferedIOBase
from itertools import islice
from pathlib import Path

import numpy as np

from slowpath.formats.archives import DAMAGE
from slowpath.formats.tensorflow.protos import message
from slowpath.graph.shapes import DEFAULT_BATCH
from slowpath.graph.view import Graph
from slowpath.measure.inputs.dataset import Dataset
from slowpath.results import limits

MOST_RECORDS, MOST_BYTES = 4096, 2**28

Features = dict[str, Sequence[object]]


def read_records(path: Path, graph: Graph, batch: int, compressed: bool) -> Dataset:
    records, total = _spread_over(path, compressed)
    if [tensor.dtype for tensor in graph.inputs.values()] == ["string"]:
        return Dataset({"": np.array(records, dtype=object)}, total, are_examples=True)
    examples = _like_the_first([_features(record, graph) for record in records], batch)
    arrays = {}
    for name in examples[0]:
        tensor, rows = graph.inputs[name], [each[name] for each in examples]
        sizes = [size or -1 for size in (tensor.shape or (None, None))[1:]]
        arrays[name] = np.array(rows, object if tensor.dtype == "string" else None).reshape(len(rows), *sizes)
    return Dataset(arrays, total, are_examples=True)


def _features(record: bytes, graph: Graph) -> Features:
    features = message("Example").FromString(record).features.feature
    kinds = {name: features[name].WhichOneof("kind") for name in graph.inputs}
    return {name: getattr(features[name], kind).value for name, kind in kinds.items() if kind}


def _like_the_first(examples: list[Features], batch: int) -> list[Features]:
    """One array cannot hold records of other lengths, or without a feature."""
    lengths = [{name: len(values) for name, values in each.items()} for each in examples]
    alike = [each for each, own in zip(examples, lengths, strict=True) if own == lengths[0]]
    if len(alike) == len(examples):
        return examples
    # A last batch that reached back would count some rows twice, in place of those left out.
    return alike[: len(alike) - len(alike) % batch] or alike


def _spread_over(path: Path, compressed: bool) -> tuple[list[bytes], int]:
    """The first batch, and an even share of the rest."""
    first: list[bytes] = []
    rest: list[bytes] = []
    total, stride, size = 0, 1, 0

    def is_kept() -> bool:
        return (total - DEFAULT_BATCH) % stride == 0

    with gzip.open(path) if compressed else path.open("rb") as file:
        records = _records_in(file, is_kept)
        for record in islice(records, DEFAULT_BATCH):
            limits.GIVEN_INPUTS.check(sum(map(len, first)), path)
            first.append(record)
            total += 1
        with suppress(*DAMAGE):  # the head of a large file is a sample too, and ends inside a record
            for record in records:
                if is_kept():
                    rest.append(record)
                    size += len(record)
                if len(rest) > MOST_RECORDS or (size > MOST_BYTES and len(rest) > 1):
                    rest, stride = rest[::2], 2 * stride
                    size = sum(map(len, rest))
                total += 1
    if not first:
        raise ValueError("empty")
    return first + rest, total


def _records_in(file: BufferedIOBase, is_kept: Callable[[], bool]) -> Iterator[bytes]:
    """Each is its length, a checksum, its bytes and another checksum. One that is not kept comes empty."""
    while header := file.read(12):
        length, _ = struct.unpack("<QI", header)
        if length >= 2**31:
            raise ValueError("not a record")
        record = file.read(length) if is_kept() else b""
        file.seek(length - len(record), os.SEEK_CUR)
        if len(file.read(4)) != 4:
            raise ValueError("cut off")
        yield record
