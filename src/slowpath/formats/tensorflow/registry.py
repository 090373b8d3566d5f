"""The ops and kernels that one build of TensorFlow has, whether or not it can load the model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from slowpath.formats.tensorflow.nodes import TYPE_CODES, data_type_attributes
from slowpath.formats.tensorflow.protos import message
from slowpath.processes.worker import Worker


@dataclass(frozen=True)
class Registry:
    """A kernel is its device and, for each attribute that it constrains, the types that it takes."""

    version: str
    op_defs: dict[str, Any]
    kernels: dict[str, list[tuple[str, dict[str, list[int]]]]]

    @classmethod
    def read(cls, worker: Worker, op_types: Iterable[str]) -> Registry:
        names, doing = sorted({*op_types, "MatMul"}), "listing its kernels"
        found = worker.task("op_defs", doing, names=names)
        op_defs = {name: message("OpDef").FromString(bytes.fromhex(data)) for name, data in found.items()}
        kernels = worker.job("tensorflow.dry_run", "registered_kernels", doing, names=list(op_defs))
        return cls(worker.facts["version"], op_defs, kernels)

    def covers(self, device: str) -> bool:
        """A CPU-only build registers no GPU kernels, and so says nothing of them."""
        return any(where == device.upper() for where, _ in self.kernels["MatMul"])

    def has_kernel(self, node: Any, device: str, dtype: str | None = None) -> bool:
        """For the node's own types, or with its data in `dtype`."""
        if node.op not in self.op_defs:
            return False
        types = {each.name: _types(each.default_value) for each in self.op_defs[node.op].attr}
        types |= {name: _types(node.attr[name]) for name in node.attr}
        if dtype:
            types |= {name: [TYPE_CODES[dtype]] for name in data_type_attributes(node.op)}
        return any(
            where in (device.upper(), "DEFAULT")
            and all(code in allowed for name, allowed in constraints.items() for code in types.get(name, ()))
            for where, constraints in self.kernels[node.op]
        )


def _types(value: Any) -> list[int]:
    return [value.type] if value.type else list(value.list.type)
