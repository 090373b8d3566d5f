"""What SavedModels and frozen graphs have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from slowpath.formats.model import Model
from slowpath.formats.tensorflow import reader
from slowpath.formats.tensorflow.proto_files import damaged
from slowpath.formats.tensorflow.raw_ops import RawCall, raw_call
from slowpath.formats.tensorflow.scope import Scope, node_name, scopes_of
from slowpath.formats.tensorflow.transaction import TensorFlowTransaction
from slowpath.graph.mutable import MutableGraph
from slowpath.graph.view import Graph, Kind, Op
from slowpath.results.findings import Tradeoff

STATE_CHANGES = (
    "Assign",
    "Scatter",
    "ResourceScatter",
    "ResourceApply",
    "Apply",
    "Rng",
    "Random",
    "LookupTableInsert",
)
SIDE_EFFECTS = {
    *("PyFunc", "PyFuncStateless", "EagerPyFunc"),
    *("WriteFile", "Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints", "CreateSummaryFileWriter"),
    *("DatasetToTFRecord", "ExperimentalDatasetToTFRecord", "SaveDataset", "SaveDatasetV2"),
}
Edit = Callable[[Any, Any], None]  # changes a GraphDef and its object graph, which may be None


class TensorFlowModel(Model):
    runtime = "tensorflow"

    def __init__(self, path: Path, graph_def: Any, op_defs: Mapping[str, Any]) -> None:
        super().__init__(path)
        self.graph_def, self._op_defs = graph_def, op_defs

    @cached_property
    def scopes(self) -> Mapping[str, Scope]:
        return scopes_of(self.graph_def)

    @property
    @abstractmethod
    def entries(self) -> dict[str, reader.Entry]: ...

    @property
    def signatures(self) -> list[str]:
        return list(self.entries)

    def _read_graph(self, signature: str) -> Graph:
        return self._read(signature, self.entries[signature])

    def _read(self, signature: str, entry: reader.Entry) -> Graph:
        try:
            return reader.read_graph(self.scopes, self._op_defs, signature, entry, self.nodes_fed())
        except (KeyError, IndexError, ValueError, AttributeError, TypeError):
            raise damaged("whole graph", self.path) from None

    @cached_property
    def has_state(self) -> bool:
        return bool(self.state_changes)

    @cached_property
    def state_changes(self) -> set[str]:
        """The types of the ops that make them."""
        ops = (op for name in self.entries for op in self.graph(name).ops)
        return {op.type for op in ops if op.type.startswith(STATE_CHANGES)}

    def needs_its_objects(self, signature: str) -> bool:
        return False

    def run_on_loading(self) -> list[str]:
        return []

    @cached_property
    def side_effects(self) -> list[str]:
        ports = {name: reader.Port(f"^{name}", "", None) for name in self.run_on_loading()}
        graphs = [self._read("", reader.Entry({}, ports)), *map(self.graph, self.entries)]
        return sorted({op.type for graph in graphs for op in graph.ops} & SIDE_EFFECTS)

    def _described_entries(self) -> dict[str, Any]:
        return {
            name: {
                "inputs": {
                    key: {"tensor": port.edge, "dtype": port.dtype} for key, port in entry.inputs.items()
                },
                "outputs": {key: port.edge for key, port in entry.outputs.items()},
            }
            for name, entry in self.entries.items()
        }

    def node_of(self, op: Op) -> Any:
        """The op's NodeDef, which is not to be changed."""
        return self.scopes[op.ref[0]].by_name[op.ref[1]]

    def raw_call(self, op: Op) -> RawCall:
        return raw_call(self.node_of(op), self._op_defs.get(op.type))

    def edit(self, path: Path, change: Callable[[MutableGraph], object]) -> tuple[Tradeoff, ...]:
        def carry_out(graph_def: Any, objects: Any) -> None:
            transaction = TensorFlowTransaction(
                graph_def, self.ops, self.nodes_named_outside(), self.nodes_fed()
            )
            change(transaction)
            transaction.commit(is_frozen=objects is None)

        self.write_edited(path, carry_out)
        return ()

    def signature_function(self, graph: Graph) -> str | None:
        """A TF1 graph has none."""
        nodes = [self.node_of(op) for op in graph.ops if not op.ref[0] and op.kind is not Kind.CONSTANT]
        return str(nodes[0].attr["f"].func.name) if len(nodes) == 1 and nodes[0].op in reader.CALLS else None

    def nodes_fed(self) -> set[str]:
        """By any signature. In TensorFlow 1 that may be a node in the middle of the graph."""
        return {node_name(port.edge) for entry in self.entries.values() for port in entry.inputs.values()}

    def nodes_named_outside(self) -> set[str]:
        ports = [
            port for each in self.entries.values() for port in (*each.inputs.values(), *each.outputs.values())
        ]
        return {node_name(port.edge) for port in ports}

    @abstractmethod
    def write_edited(self, path: Path, edit: Edit) -> None: ...
