"""A .tflite file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from slowpath.formats.litert import flatbuffer, profiled, reader, releases, state, weights
from slowpath.formats.litert.isolate import isolate
from slowpath.formats.litert.loops import LoopTransaction
from slowpath.formats.litert.transaction import (
    PINS_THE_OPS,
    PINS_THE_TENSORS,
    LiteRTTransaction,
    refuse_if_pinned,
)
from slowpath.formats.model import Model, OpModel, Ranges
from slowpath.graph.mutable import Lowering, MutableGraph
from slowpath.graph.shapes import Shapes, Sizes
from slowpath.graph.view import Array, Graph, Op, Tensor
from slowpath.processes.worker import Worker
from slowpath.results.findings import Tradeoff
from slowpath.worker.protocol import load_arrays, save_calls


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
    def reloads_to_reset(self) -> bool:
        return True  # variable tensors, resources and custom ops all may, and a new interpreter is cheap

    @cached_property
    def has_state(self) -> bool:
        return state.has_state(self._tree)

    @property
    def needed_release(self) -> tuple[int, ...]:
        """The oldest TensorFlow Lite that runs the file."""
        return max(releases.needed_release(self._tree), releases.EARLIEST)

    def source(self, spare_path: Path) -> dict[str, Any]:
        def describe(name: str, entry: reader.Entry) -> dict[str, Any]:
            tensors = self.graph(name).inputs
            inputs = {key: {"tensor": at, "dtype": tensors[key].dtype} for key, at in entry.inputs.items()}
            return {"subgraph": entry.subgraph, "inputs": inputs, "outputs": entry.outputs}

        signatures = {name: describe(name, entry) for name, entry in self.entries.items()}
        return {"path": str(self.path.absolute()), "signatures": signatures, "has_state": self.has_state}

    def edit(self, path: Path, change: Callable[[MutableGraph], object]) -> tuple[Tradeoff, ...]:
        tree = flatbuffer.parse(self.path, self._mapped)
        transaction = LiteRTTransaction(tree, self._tree, self.ops)
        change(transaction)
        transaction.commit()
        self._write_in_its_place(tree, path)
        if not transaction.dequantizes_weights:
            return ()
        return (Tradeoff("size", _growth(self.path.stat().st_size, path.stat().st_size)),)

    def with_loops_edited(self, path: Path, change: Callable[[LoopTransaction], object]) -> LiteRTModel:
        tree = flatbuffer.parse(self.path, self._mapped)
        transaction = LoopTransaction(tree, self._tree, self.ops)
        change(transaction)
        transaction.commit()
        self._write_in_its_place(tree, path)
        return LiteRTModel(path)

    def with_shapes(self, path: Path, shapes: Mapping[Tensor, Sizes]) -> LiteRTModel:
        """These tensors are declared with fixed sizes."""
        tree = flatbuffer.parse(self.path, self._mapped)
        refuse_if_pinned(tree, {PINS_THE_TENSORS})
        for tensor, shape in shapes.items():
            stored = tree.subgraphs[tensor.ref[0]].tensors[tensor.ref[1]]
            stored.shape, stored.shapeSignature, stored.hasRank = list(shape), None, True
        self._write_in_its_place(tree, path)
        return LiteRTModel(path)

    def with_order(self, path: Path, ops: Sequence[Op]) -> LiteRTModel:
        """`ops` are all those of one subgraph."""
        tree = flatbuffer.parse(self.path, self._mapped)
        refuse_if_pinned(tree, {PINS_THE_OPS, PINS_THE_TENSORS})
        subgraph = tree.subgraphs[ops[0].ref[0]]
        subgraph.operators = [subgraph.operators[op.ref[1]] for op in ops]
        self._write_in_its_place(tree, path)
        return LiteRTModel(path)

    def calibrate(
        self, graph: Graph, calls: Sequence[dict[str, Array]], worker: Worker, path: Path
    ) -> Ranges:
        subgraph, fed = self.entries[graph.signature].subgraph, str(path.with_suffix(".npz"))
        tensors = {
            each.ref[1]: each
            for op in graph.ops
            for each in (*op.inputs, *op.outputs)
            if each.ref[0] == subgraph and each.dtype == "float32" and not each.is_constant
        }
        request = {"source": self.source(path), "signature": graph.signature, "tensors": [*tensors]}
        shapes = save_calls(fed, list(calls))
        worker.job("litert.calibrator", "calibrate", "calibrating", path=fed, shapes=shapes, **request)
        return {tensors[int(index)]: ends for index, ends in load_arrays(fed).items()}

    def survey(
        self, graph: Graph, calls: Sequence[dict[str, Array]], worker: Worker, path: Path, seconds: float
    ) -> dict[Tensor, list[float]]:
        subgraph, fed = self.entries[graph.signature].subgraph, str(path.with_suffix(".npz"))
        tensors, described = {}, {}
        for each in (each for op in graph.ops for each in (*op.inputs, *op.outputs)):
            levels = each.quantization if each.dtype in ("int8", "uint8", "int16") else None
            if each.ref[0] == subgraph and (levels or each.dtype == "float32") and not each.is_constant:
                steps = (levels.scale, levels.zero_point) if levels else (1, 0)
                by_row = any(op.operation == "softmax" for op in each.consumers)
                tensors[each.ref[1]], described[each] = each, (each.ref[1], *steps, by_row)
        request = {"source": self.source(path), "signature": graph.signature, "seconds": seconds}
        request |= {"tensors": [*described.values()], "path": fed, "shapes": save_calls(fed, list(calls))}
        rows = worker.job("litert.calibrator", "survey", "watching the tensors", **request)
        return {tensors[index]: row for index, *row in rows}

    def _write_in_its_place(self, tree: Any, path: Path) -> None:
        """With the release that it now needs, and with this file's attachments."""
        releases.declare_release(tree, releases.needed_release(self._tree))
        flatbuffer.write(tree, path, attachments_from=self.path)

    def isolate(self, op: Op, shapes: Shapes, path: Path, lowering: Lowering | None = None) -> OpModel:
        tree, fixed = isolate(self._tree, op, shapes, lowering)
        flatbuffer.write(tree, path)
        return OpModel(LiteRTModel(path), fixed)

    def in_float(self, path: Path) -> Model:
        return self.edited_copy(weights.dequantize, path)

    def with_recurrence_mended(self, path: Path) -> LiteRTModel:
        """For a file fresh from the converter, whose fused recurrent ops go on from the last call's state.

        State that the source did keep is in resource variables, and stays.
        """
        tree = flatbuffer.parse(self.path, self._mapped)
        if not any([state.start_from_zeros(tree), state.unclip_cells(tree)]):
            return self
        self._write_in_its_place(tree, path)
        return LiteRTModel(path)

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


def _growth(before: int, after: int) -> str:
    sizes = f"from {before / 1e3:,.1f} to {after / 1e3:,.1f} kB ({after / before:.2f}x)"
    return f"those ops are no longer quantized, and the file {'grows' if after > before else 'goes'} {sizes}"
