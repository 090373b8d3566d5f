"""Asking a TensorFlow about a model that it does not load or run: its shapes, and its kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.formats.tensorflow.outline import Outline, is_pinned_to_cpu
from slowpath.formats.tensorflow.proto_files import write_proto
from slowpath.formats.tensorflow.registry import Registry
from slowpath.graph.shapes import Shapes, Sizes
from slowpath.graph.view import Graph, Kind, Op, is_float
from slowpath.hardware.devices import TENSOR_CORES_SINCE
from slowpath.measure.pool import WorkerPool
from slowpath.results.prediction import MissingKernel, Target


class DryRun:
    """`inputs` are the shapes to reason at; an input that is not among them keeps the file's."""

    def __init__(
        self, pool: WorkerPool, model: TensorFlowModel, graph: Graph, inputs: Mapping[str, Sizes]
    ) -> None:
        self.pool, self.model, self.graph, self._inputs = pool, model, graph, inputs

    @cached_property
    def registry(self) -> Registry:
        return Registry.read(self.pool.any_worker(), (op.type for op in self.graph.ops))

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.model, self.graph, self._inputs, self.registry.op_defs)

    @cached_property
    def _path(self) -> str:
        path = self.pool.new_path("outline.pb")
        write_proto(self.outline.graph_def, path, as_text=False)
        return str(path)

    def ask(self, name: str, doing: str, **arguments: Any) -> Any:
        """Call a function of the worker's tensorflow_dry_run on the outline."""
        return self.pool.any_worker().job("tensorflow.dry_run", name, doing, path=self._path, **arguments)

    @cached_property
    def sizes(self) -> dict[str, Sizes]:
        """By edge of the outline. Raises Rejected if the inputs' shapes do not fit the graph."""
        return {edge: tuple(sizes) for edge, sizes in self.ask("infer_shapes", "inferring shapes").items()}

    def heavy_shapes(self) -> Shapes:
        tensors = [tensor for op in self.graph.heavy_ops for tensor in (*op.inputs, *op.outputs)]
        if all(Shapes().of(tensor) is not None for tensor in tensors):
            return Shapes()
        edges = {tensor: self.outline.edge(tensor) for tensor in tensors}
        return Shapes({tensor: self.sizes[edge] for tensor, edge in edges.items() if edge in self.sizes})

    def lacks_kernel(self, op: Op, device: str, dtype: str | None = None) -> bool:
        return not self.registry.has_kernel(self.model.node_of(op), device, dtype)

    def missing_kernels(self, target: Target) -> tuple[MissingKernel, ...] | None:
        """None if this build has no kernels at all for that kind of device."""
        if not self.registry.covers(target.device):
            return None
        groups: dict[tuple[str, str, str, Any], list[str]] = defaultdict(list)
        for op in self.graph.ops:
            if op.kind is not Kind.CONTROL and (gap := self._gap(op, target)):
                groups[(op.type, *gap)].append(op.name)
        return tuple(MissingKernel(*key, tuple(names)) for key, names in groups.items())

    def _gap(self, op: Op, target: Target) -> tuple[str, str, str] | None:
        dtype = op.dtype or next((each.dtype for each in (*op.outputs, *op.inputs)), "unknown")
        device = "cpu" if is_pinned_to_cpu(self.model.node_of(op)) else target.device
        if op.type not in self.registry.op_defs:
            return dtype, device, "not-registered"
        if op.compiled_in or not self.registry.kernels[op.type]:
            return None  # XLA has kernels of its own, and some ops exist only for it
        if not self.lacks_kernel(op, device):
            would_narrow = (
                op.is_heavy
                and dtype == "float32"
                and device == "gpu"
                and not target.is_older_than(TENSOR_CORES_SINCE)
            )
            is_blocked = would_narrow and self.lacks_kernel(op, device, "float16")
            return ("float16", device, "blocks-amp") if is_blocked else None
        if device == "cpu" or self.lacks_kernel(op, "cpu"):
            return dtype, device, "fails"
        # Parsing, strings and shape arithmetic belong on the host.
        computes = op.is_heavy or (op.inputs and is_float(op.inputs[0].dtype) and is_float(dtype))
        return (dtype, device, "runs-on-cpu") if computes else None
