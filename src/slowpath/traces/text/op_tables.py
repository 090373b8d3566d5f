"""One graph's tables in benchmark_model's output, put together into rows that add up."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

from slowpath.results.logs import UNLISTED, TypeTime
from slowpath.results.measurements import KernelSet, OpTime, Timing
from slowpath.traces.text.op_rows import OpRow
from slowpath.traces.text.tables import MOST_ROWS

# XNNPACK names its operators with their layout, as in "Convolution (NHWC, F32) GEMM".
XNNPACK = re.compile(r"XNNPack|\(N[A-Z]{1,4}[,)]", re.IGNORECASE)
FLEX = re.compile(r"Flex")
NOT_A_KERNEL = re.compile(
    r"(?i:delegate)|^(WHILE|IF|CALL_ONCE|STABLEHLO_COMPOSITE|AllocateTensors)$|^LiteRT::"
)
LITERT_TYPE = re.compile(r"[A-Z\d_]{2,}$|.*(?i:delegate|tflite)")


@dataclass
class GraphTables:
    """`title` names a subgraph or a delegate's insides, and is None for the main graph."""

    line: int
    title: str | None = None
    is_titled_start_up: bool = False
    seen: set[str] = field(default_factory=set)  # the tables and totals so far: a second one starts a new run
    nodes: dict[tuple[str, str], OpRow] = field(default_factory=dict)
    summary: dict[str, OpRow] = field(default_factory=dict)
    run_order: list[OpRow] = field(default_factory=list)
    time: Timing | None = None

    def add(self, row: OpRow, is_run_order: bool) -> None:
        if len(self.nodes) + len(self.summary) >= MOST_ROWS:
            return
        if row.name is None:
            self.summary.setdefault(row.type, row)
            return
        # Each node is listed up to three times. Cut names can be alike, so the share tells those apart.
        key = (row.name, f"{row.type} {row.share}")
        if is_run_order and key not in self.nodes:
            self.run_order.append(row)
        self.nodes.setdefault(key, row)

    @property
    def rows(self) -> list[OpRow]:
        return [*self.nodes.values(), *self.summary.values()]

    @property
    def is_start_up(self) -> bool:
        """An excerpt can lack the title of the initialization block, but its rows give it away."""
        types = {row.type for row in self.rows}
        return self.is_titled_start_up or "ModifyGraphWithDelegate" in types or types == {"AllocateTensors"}

    @property
    def is_litert(self) -> bool:
        """TensorFlow's own benchmark_model prints the same tables, with op types such as Conv2D."""
        return any(LITERT_TYPE.match(row.type) or XNNPACK.search(row.type) for row in self.rows)

    def types(self) -> list[TypeTime]:
        listed = self._listed()
        rows = {
            kind: OpRow(kind, sum(n.ms for n in nodes), sum(n.share for n in nodes), count=len(nodes))
            for kind, nodes in listed.items()
        }
        for kind, total in self.summary.items():
            # LiteRT's own summary gives a type's mean where benchmark_model gives its sum.
            is_mean = kind in rows and rows[kind].count == total.count > 1 and rows[kind].ms > 1.5 * total.ms
            rows[kind] = replace(total, ms=rows[kind].ms) if is_mean else total
        is_litert = self.is_litert
        types = [
            TypeTime(kind, row.count, row.ms, min(1.0, row.share), _backend(kind, is_litert))
            for kind, row in rows.items()
        ]
        return sorted(types, key=lambda each: -each.share)

    def ops(self) -> list[OpTime]:
        """The listed nodes. Those that only the summary counts share what is left of their type's time."""
        listed, ops = self._listed(), []
        for total in self.types():
            nodes = listed.get(total.type, [])
            ops += [OpTime(n.name or n.type, n.type, n.ms, n.share, backend=total.backend) for n in nodes]
            missing = total.count - len(nodes)
            if missing <= 0:
                continue
            rows = missing if self.nodes and len(ops) + missing <= MOST_ROWS else 1
            ms = max(0.0, total.ms - sum(node.ms for node in nodes)) / rows
            share = max(0.0, total.share - sum(node.share for node in nodes)) / rows
            name = total.type + (UNLISTED if self.nodes and total.count > 1 else "")
            ops += [OpTime(name, total.type, ms, share, backend=total.backend)] * rows
        return sorted(ops, key=lambda op: -op.share)

    def _listed(self) -> dict[str, list[OpRow]]:
        by_type = defaultdict(list)
        for node in self.nodes.values():
            by_type[node.type].append(node)
        return by_type


def _backend(op_type: str, is_litert: bool) -> KernelSet | None:
    """None for another delegate, and for an op whose time is that of other ops."""
    if not is_litert:
        return "tensorflow"
    if XNNPACK.search(op_type):
        return "xnnpack"
    return "builtin" if FLEX.search(op_type) or not NOT_A_KERNEL.search(op_type) else None
