"""A binary graph's large constants, left in its file while the rest is parsed and edited.

Protobuf copies all that it parses or serializes, several times over. So the wire format is walked down to
each large tensor, whose bytes give way to a short note of where they lie.
"""

from __future__ import annotations

import io
import mmap
import os
import struct
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from typing import IO, Any

import leb128
import numpy as np
from google.protobuf.message import DecodeError

from slowpath.formats.tensorflow.nodes import HALF
from slowpath.graph.view import Array

LARGE, BLOCK = 2**16, 2**22
MARK, NOTE = os.urandom(16), struct.Struct("<qqq")  # no file can hold the mark by design
TO_CONSTANTS = (
    "meta_graphs",
    "graph_def",
    "library",
    "function",
    "node",
    "node_def",
    "attr",
    "value",
    "tensor",
)
VARINT, LENGTH_DELIMITED, FIXED_SIZES = 0, 2, {1: 8, 5: 4}
LONGEST_VARINT = 10


@dataclass(frozen=True)
class Span:
    """Bytes of the source file. `widened_from` is their 16-bit type, if they are to become float32."""

    start: int
    size: int
    widened_from: int = 0

    @classmethod
    def noted_in(cls, content: bytes) -> Span | None:
        return cls(*NOTE.unpack(content[len(MARK) :])) if content.startswith(MARK) else None

    @property
    def note(self) -> bytes:
        return MARK + NOTE.pack(*astuple(self))

    def __len__(self) -> int:
        return self.size * (2 if self.widened_from else 1)

    def blocks(self, source: IO[bytes]) -> Iterator[bytes]:
        source.seek(self.start)
        for done in range(0, self.size, BLOCK):
            block = source.read(min(BLOCK, self.size - done))
            yield (
                as_float32(np.frombuffer(block, np.uint16), self.widened_from).tobytes()
                if self.widened_from
                else block
            )


Piece = bytes | Span


def as_float32(bits: Array, dtype: int) -> Array:
    if dtype == HALF:
        return bits.view(np.float16).astype(np.float32)
    return (bits.astype(np.uint32) << 16).view(np.float32)  # bfloat16 is the upper half of a float32


def parse_hollow(kind: Any, source: IO[bytes]) -> Any:
    with mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ) as content:
        walk = _Walk(
            content, lambda start, end: end - start >= LARGE, lambda start, end: Span(start, end - start).note
        )
        pieces = walk.message(kind.DESCRIPTOR, 0, len(content))
    return kind.FromString(b"".join(piece for piece in pieces if isinstance(piece, bytes)))


def fill(nodes: Iterator[Any], source: IO[bytes]) -> None:
    """One constant at a time, so that no second copy of the file is ever held."""
    for tensor in (
        value.tensor for node in nodes for value in node.attr.values() if value.HasField("tensor")
    ):
        if span := Span.noted_in(tensor.tensor_content):
            source.seek(span.start)
            tensor.tensor_content = source.read(span.size)


def pieces_of(hollow: Any) -> list[Piece]:
    """What to write, in order."""
    content = hollow.SerializeToString()
    walk = _Walk(
        content,
        lambda start, end: content.find(MARK, start, end) >= 0,
        lambda start, end: Span.noted_in(content[start:end]) or content[start:end],
    )
    return walk.message(hollow.DESCRIPTOR, 0, len(content))


@dataclass(frozen=True)
class _Walk:
    """Replaces the content of tensors, and mends the length of each message around them."""

    content: bytes | mmap.mmap
    is_of_interest: Callable[[int, int], bool]
    replacement: Callable[[int, int], Piece]

    def message(self, descriptor: Any, start: int, end: int) -> list[Piece]:
        pieces: list[Piece] = []
        for number, length_at, inner, inner_end in self._delimited_fields(start, end):
            field = descriptor.fields_by_number.get(number)
            if field is None or not self.is_of_interest(inner, inner_end):
                continue
            if field.name == "tensor_content":
                parts = [self.replacement(inner, inner_end)]
            elif _leads_to_constants(descriptor, field):
                parts = self.message(field.message_type, inner, inner_end)
            else:
                continue
            pieces += [self.content[start:length_at], bytes(leb128.u.encode(sum(map(len, parts)))), *parts]
            start = inner_end
        return [*pieces, self.content[start:end]]

    def _delimited_fields(self, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        """Each one's number, where its length is, and where its bytes start and end."""
        try:
            while at < end:
                tag, length_at = self._varint(at)
                if tag & 7 in (VARINT, LENGTH_DELIMITED):
                    value, at = self._varint(length_at)
                else:
                    at = length_at + FIXED_SIZES[tag & 7]
                if tag & 7 == LENGTH_DELIMITED:
                    at += value
                    if at <= end:
                        yield tag >> 3, length_at, at - value, at
        except (KeyError, EOFError):
            raise DecodeError("not a field") from None
        if at != end:
            raise DecodeError("cut off")

    def _varint(self, at: int) -> tuple[int, int]:
        """Its value, and where it ends."""
        value, size = leb128.u.decode_reader(io.BytesIO(self.content[at : at + LONGEST_VARINT]))
        return value, at + size


def _leads_to_constants(holder: Any, field: Any) -> bool:
    """Only nodes' attributes count, as only they are filled again."""
    return bool(
        field.message_type
        and field.name in TO_CONSTANTS
        and (field.name != "attr" or holder.name == "NodeDef")
    )
