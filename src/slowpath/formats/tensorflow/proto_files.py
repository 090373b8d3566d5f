"""Reading and writing one proto message as a binary or a text file."""

from __future__ import annotations

import codecs
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from slowpath.formats.tensorflow.protos import message
from slowpath.results import limits
from slowpath.results.errors import Refusal, SlowpathError


def decode(data: bytes) -> str:
    """Text as editors and PowerShell save it."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")


def read_proto(name: str, path: Path, as_text: bool) -> Any:
    kind = message(name)
    (limits.TEXT_SIZE if as_text else limits.GRAPH_SIZE).check(path.stat().st_size, path)
    try:
        proto = (
            text_format.Parse(decode(path.read_bytes()), kind())
            if as_text
            else kind.FromString(path.read_bytes())
        )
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


def write_proto(proto: Any, path: Path, as_text: bool) -> None:
    data = text_format.MessageToString(proto).encode() if as_text else proto.SerializeToString()
    if len(data) > limits.GRAPH_SIZE.most and not as_text:
        raise Refusal("The graph would be past 2 GB, the most that TensorFlow reads.")
    path.write_bytes(data)


def damaged(name: str, path: Path, where: str = "") -> SlowpathError:
    return SlowpathError(
        f"{path} is cut off, damaged or not a {name}{where}.", "Export or download it again."
    )
