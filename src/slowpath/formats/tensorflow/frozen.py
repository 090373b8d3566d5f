"""A frozen GraphDef. Its placeholders are its inputs, and the nodes that nothing reads its outputs."""

from __future__ import annotations

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from slowpath.formats.model import Model, OpModel
from slowpath.formats.tensorflow.isolate import isolate
from slowpath.formats.tensorflow.mapped import map_constants
from slowpath.formats.tensorflow.model import Edit, TensorFlowModel
from slowpath.formats.tensorflow.nodes import attribute, output_types, shape_of, type_name
from slowpath.formats.tensorflow.proto_files import damaged, decode, read_proto, write_proto
from slowpath.formats.tensorflow.reader import Entry, Port
from slowpath.formats.tensorflow.scope import is_control, node_name
from slowpath.graph.mutable import Lowering
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Op, Shape
from slowpath.results.errors import SlowpathError

# A first node: its length, then its name and its op.
BINARY_START = re.compile(rb"\n[\x80-\xff]{0,4}.\n[\x80-\xff]?.[\w./>-]+\x12[\x01-\x7f][A-Z_]\w", re.DOTALL)
TEXT_START = re.compile(r"\s*(#[^\n]*\n\s*)*(node|library|versions)\s*:?\s*[{<]")
NEVER_OUTPUTS = {
    "Const",
    "Placeholder",
    "PlaceholderWithDefault",
    "NoOp",
    "Assert",
    "Exit",
    "Switch",
    "PrintV2",
}
VARIABLES = {"Variable", "VariableV2", "VarHandleOp"}
EMPTY_SHAPE_IS_SCALAR_SINCE = 22


def looks_like_graph_def(path: Path, head: bytes) -> bool:
    return path.suffix.lower() in (".pb", ".pbtxt") or starts_as_graph_def(head)


def starts_as_graph_def(head: bytes) -> bool:
    return _is_text(head) or bool(BINARY_START.match(head))


def _is_text(head: bytes) -> bool:
    return bool(TEXT_START.match(decode(head)))


def isolate_as_frozen_graph(
    model: Model, op: Op, shapes: Shapes, path: Path, lowering: Lowering | None = None
) -> OpModel:
    """`isolate` for every kind of TensorFlow model."""
    write_proto(isolate(op, shapes, lowering), path, as_text=False)
    return OpModel(FrozenGraph(path), {})


class FrozenGraph(TensorFlowModel):
    format = "graphdef"
    suffix = ".pb"
    isolate = isolate_as_frozen_graph

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self.as_text = _is_text(file.read(4096)) or path.suffix.lower() == ".pbtxt"
        super().__init__(path, read_proto("GraphDef", path, self.as_text), {})
        nodes = self.graph_def.node
        if not nodes or not all(node.name and node.op for node in nodes) or not self.ends:
            raise damaged("GraphDef", path)
        if any(op.type in VARIABLES for op in self.graph().ops):
            raise SlowpathError(
                f"{path} is a graph that is not frozen: the values of its variables are not in it.",
                "Freeze it, or give the SavedModel that it came from.",
            )

    @cached_property
    def ends(self) -> list[Any]:
        nodes = self.graph_def.node
        read = {node_name(edge) for node in nodes for edge in node.input}
        fed = self._fed_by_placeholders()
        ends = [node for node in nodes if node.name not in read and node.op not in NEVER_OUTPUTS]
        return [node for node in ends if node.name in fed] or ends

    def _fed_by_placeholders(self) -> set[str]:
        readers: dict[str, list[str]] = {}
        for node in self.graph_def.node:
            for edge in node.input:
                if not is_control(edge):
                    readers.setdefault(node_name(edge), []).append(node.name)
        pending = [node.name for node in self.graph_def.node if node.op.startswith("Placeholder")]
        reached = set(pending)
        while pending:
            fresh = set(readers.get(pending.pop(), ())) - reached
            reached |= fresh
            pending += fresh
        return reached

    @cached_property
    def entries(self) -> dict[str, Entry]:
        inputs = {
            node.name: Port(f"{node.name}:0", type_name(attribute(node, "dtype", 0)), self._shape_of(node))
            for node in self.graph_def.node
            if node.op == "Placeholder"
        }
        outputs = {
            f"{node.name}:{port}" if port else node.name: Port(f"{node.name}:{port}", type_name(code), None)
            for node in self.ends
            for port, code in enumerate(output_types(node, {}))
        }
        return {"default": Entry(inputs, outputs)}

    def _shape_of(self, placeholder: Any) -> Shape | None:
        shape = shape_of(placeholder.attr["shape"].shape) if "shape" in placeholder.attr else None
        is_old = 0 < self.graph_def.versions.producer < EMPTY_SHAPE_IS_SCALAR_SINCE
        return None if is_old and not shape else shape

    @property
    def graph_bytes(self) -> int:
        return 0 if self.as_text else self.path.stat().st_size

    def source(self, spare_path: Path) -> dict[str, Any]:
        if self.as_text:
            write_proto(self.graph_def, spare_path, as_text=False)
        elif self.maps_constants:
            hollow = read_proto("GraphDef", self.path, as_text=False, hollow=True)
            map_constants(hollow, self.path, spare_path.with_suffix(".constants"))
            write_proto(hollow, spare_path, as_text=False, hollow_of=self.path)
        path = spare_path if self.as_text or self.maps_constants else self.path.absolute()
        return {
            "path": str(path),
            "tags": None,
            "has_objects": False,
            "signatures": self._described_entries(),
        }

    def write_edited(self, path: Path, edit: Edit) -> None:
        graph_def = read_proto("GraphDef", self.path, self.as_text)
        edit(graph_def, None)
        write_proto(graph_def, path, self.as_text)
