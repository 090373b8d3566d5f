"""A form of a graph to run, in which TensorFlow maps the large constants from files.

Loading a graph copies its constants about twelve times; a mapped one is held once.
"""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Any

from slowpath.formats.tensorflow.bulk import Span
from slowpath.formats.tensorflow.nodes import attribute, type_name
from slowpath.formats.tensorflow.scope import scopes_of


def map_constants(hollow: Any, source: Path, folder: Path, kept: Collection[str] = ()) -> None:
    """`hollow` is a GraphDef read so from `source`. The top-level nodes that `kept` names stay constants."""
    folder.mkdir()
    with source.open("rb") as stored:
        for scope in scopes_of(hollow).values():
            for node in [each for each in scope.nodes if each.op == "Const"]:
                tensor = attribute(node, "value")
                span = Span.noted_in(tensor.tensor_content)
                if (
                    span is None
                    or type_name(tensor.dtype) in ("string", "unknown")
                    or (node.name in kept and not scope.function)
                ):
                    continue
                path = folder.absolute() / str(span.start)
                with path.open("wb") as file:
                    file.writelines(span.blocks(stored))
                mapped = scope.add(
                    f"{node.name}/mapped", "ImmutableConst", list(node.input), dtype=tensor.dtype
                )
                mapped.attr["shape"].shape.CopyFrom(tensor.tensor_shape)
                mapped.attr["memory_region_name"].s = bytes(path)
                node.op, node.attr["T"].type = "Identity", tensor.dtype
                node.input[:] = [scope.edge(mapped.name, "tensor")]
                del node.attr["value"], node.attr["dtype"]
