"""A .tflite file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from slowpath.formats.litert import editor, flatbuffer, profiled, reader, versions
from slowpath.formats.litert.unquantize import InFloat, put_in_float
from slowpath.formats.model import CutOut, Model
from slowpath.graph.builder import Lowering
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Graph, Op
from slowpath.results.findings import Tradeoff


class LiteRTModel(Model):
    format = "tflite"
    runtime = "litert"
    suffix = ".tflite"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._mapped = flatbuffer.map_file(path)
        self._tree = flatbuffer.parse(path, self._mapped)
        try:
            self.entries = reader.read_entries(self._tree)
            for signature in self.entries:
                self.graph(signature)
        except (*flatbuffer.DAMAGE, AttributeError, KeyError):
            raise flatbuffer.damaged(path) from None

    @property
    def signatures(self) -> list[str]:
        return list(self.entries)

    def _read_graph(self, signature: str) -> Graph:
        return reader.read_graph(self._tree, signature, self.entries[signature])

    @property
    def keeps_state(self) -> bool:
        return True  # variable tensors, resources and custom ops all may, and a new interpreter is cheap

    def source(self, spare_path: Path) -> dict[str, Any]:
        def describe(name: str, entry: reader.Entry) -> dict[str, Any]:
            tensors = self.graph(name).inputs
            inputs = {key: {"tensor": at, "dtype": tensors[key].dtype} for key, at in entry.inputs.items()}
            return {"subgraph": entry.subgraph, "inputs": inputs, "outputs": entry.outputs}

        signatures = {name: describe(name, entry) for name, entry in self.entries.items()}
        return {"path": str(self.path.absolute()), "signatures": signatures}

    def write_replaced(self, lowerings: Mapping[Op, Lowering], path: Path) -> tuple[Tradeoff, ...]:
        tree = flatbuffer.parse(self.path, self._mapped)
        editor.require_movable_ops(tree)
        before = versions.needed_release(tree)
        in_float = _in_float(lowerings.values())
        if in_float:
            put_in_float(tree, [op.ref for op in lowerings], in_float)
        else:
            editor.replace_ops(tree, lowerings)
        after = versions.needed_release(tree)
        given_up = []
        if after > before:
            versions.declare_release(tree, after)
        if after > max(before, versions.OLDEST_IN_USE):
            old, new = versions.release_text(before), versions.release_text(after)
            given_up.append(
                Tradeoff(
                    "runtime-version", f"the file then needs TensorFlow Lite {new}, where {old} was enough"
                )
            )
        flatbuffer.write(tree, path, attachments_from=self.path)
        if in_float:
            given_up.insert(0, Tradeoff("size", _growth(self.path.stat().st_size, path.stat().st_size)))
        return tuple(given_up)

    def cut_out(self, op: Op, shapes: Shapes, path: Path, lowering: Lowering | None = None) -> CutOut:
        in_float = _in_float([lowering])
        tree, fixed = editor.isolate(self._tree, op, shapes, None if in_float else lowering)
        if in_float:
            put_in_float(tree, [(0, len(tree.subgraphs[0].operators) - 1)], in_float)
        flatbuffer.write(tree, path)
        return CutOut(LiteRTModel(path), fixed)

    def edited_copy(self, edit: Callable[[Any], object], path: Path) -> LiteRTModel:
        tree = flatbuffer.parse(self.path, self._mapped)
        edit(tree)
        flatbuffer.write(tree, path)
        return LiteRTModel(path)

    def write_for_profiler(self, graph: Graph, shapes: Shapes, path: Path) -> list[str]:
        """Write a copy that the profiler can run. Returns the order in which it takes its inputs."""
        tree = flatbuffer.parse(self.path, self._mapped)
        entry = self.entries[graph.signature]
        profiled.fix_shapes(tree, graph, shapes)
        profiled.hide_outputs(tree, entry)
        flatbuffer.write(tree, path)
        return list(entry.inputs)


def _in_float(lowerings: Iterable[Lowering | None]) -> InFloat | None:
    return next((each for each in lowerings if isinstance(each, InFloat)), None)


def _growth(before: int, after: int) -> str:
    sizes = f"from {before / 1e3:,.1f} to {after / 1e3:,.1f} kB ({after / before:.2f}x)"
    return f"those ops are no longer quantized, and the file {'grows' if after > before else 'goes'} {sizes}"
