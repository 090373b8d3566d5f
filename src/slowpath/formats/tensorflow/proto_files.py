"""Reading and writing one proto message as a binary or a text file."""

from __future__ import annotations

from itertools import chain
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from slowpath.formats.tensorflow import bulk
from slowpath.formats.tensorflow.protos import message
from slowpath.formats.text import encoding_of
from slowpath.results import limits
from slowpath.results.errors import Reason, Refusal, SlowpathError

GRAPH_FILES = ("SavedModel", "GraphDef")
PARSED_WHOLE_BELOW = 2**26


def decode(data: bytes) -> str:
    return data.decode(encoding_of(data) or "utf-8", errors="replace")


def read_proto(name: str, path: Path, as_text: bool, hollow: bool = False) -> Any:
    """If `hollow`, large constants stay in the file, for `write_proto` to take from there."""
    kind, size = message(name), path.stat().st_size
    (limits.TEXT_SIZE if as_text else limits.GRAPH_SIZE).check(size, path)
    try:
        with path.open("rb") as file:
            if as_text:
                proto = text_format.Parse(decode(file.read()), kind())
            elif size < (bulk.LARGE if hollow else PARSED_WHOLE_BELOW) or name not in GRAPH_FILES:
                proto = kind.FromString(file.read())
            else:
                proto = bulk.parse_hollow(kind, file)
                if not hollow:
                    bulk.fill(chain.from_iterable(_node_lists(proto)), file)
    except (DecodeError, text_format.Error, RecursionError, ValueError) as error:
        where = (
            f" at line {error.GetLine()}"
            if isinstance(error, text_format.ParseError) and error.GetLine()
            else ""
        )
        raise damaged(name, path, where) from None
    limits.NODES.check(sum(len(nodes) for nodes in _node_lists(proto)), path)
    return proto


def _node_lists(proto: Any) -> list[Any]:
    if proto.DESCRIPTOR.name == "SavedModel":
        return [nodes for each in proto.meta_graphs for nodes in _node_lists(each.graph_def)]
    if proto.DESCRIPTOR.name == "GraphDef":
        return [proto.node, *(function.node_def for function in proto.library.function)]
    return []


def write_proto(proto: Any, path: Path, as_text: bool, hollow_of: Path | None = None) -> None:
    if as_text:
        path.write_bytes(text_format.MessageToString(proto).encode())
        return
    pieces = bulk.pieces_of(proto) if hollow_of else [proto.SerializeToString()]
    if sum(map(len, pieces)) > limits.GRAPH_SIZE.most:
        raise Refusal(Reason.TOO_LARGE, "The graph would be past 2 GB, the most that TensorFlow reads.")
    with path.open("wb") as file, (hollow_of or path).open("rb") as source:
        for piece in pieces:
            file.writelines([piece] if isinstance(piece, bytes) else piece.blocks(source))


def damaged(name: str, path: Path, where: str = "") -> SlowpathError:
    return SlowpathError(
        f"{path} is cut off, damaged or not a {name}{where}.", "Export or download it again."
    )
