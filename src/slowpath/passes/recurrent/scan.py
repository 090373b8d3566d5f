"""A WHILE loop as a scan: it reads a row of some sequences, updates its state, and writes a row of others."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from slowpath.graph.moves import index_of
from slowpath.graph.operations import BROADCASTING, STATELESS, UNARY
from slowpath.graph.recurrence import Subgraph
from slowpath.graph.view import Op, Tensor
from slowpath.passes.recurrent.counting import (
    counters_of,
    has_rows,
    is_stored,
    limit_of,
    row_written,
    sequence_read,
    uncast,
)

# Any other op may do more than compute its outputs, and can then be neither moved nor dropped.
MOVABLE = STATELESS | {"densify", "dynamic_update_slice", "reduce_any", "reduce_all", "embedding_lookup"}
HIGHEST_RANK = 4


@dataclass(frozen=True)
class Scan:
    """The tensors are those of the body. Each of its inputs has one of the loop's as its `argument`."""

    op: Op
    steps: int | Tensor
    arguments: dict[Tensor, Tensor]
    states: dict[Tensor, Tensor]  # an input, and its value at the next step
    reads: dict[Tensor, Tensor]  # a row, and the input or the constant that it is taken from
    writes: dict[Tensor, Tensor]  # an input, and the row that is put in it
    last_rows: list[Tensor]  # the states that were writes, of which only the last row is read
    ops: list[Op]  # what computes the states and the written rows

    @property
    def results(self) -> list[Tensor]:
        return [*self.states.values(), *self.writes.values()]

    @cached_property
    def invariants(self) -> list[Tensor]:
        """The other inputs that a step needs, but for constants."""
        read = {tensor for op in self.ops for tensor in op.inputs}
        return [
            each
            for each in self.arguments
            if each in read - self.states.keys() and not self.is_constant(each)
        ]

    def is_constant(self, tensor: Tensor) -> bool:
        """Some converters hand the weights to the loop as inputs."""
        if tensor in self.arguments:
            return tensor not in self.states and is_stored(self.arguments[tensor])
        return tensor.is_constant

    @cached_property
    def hoisted(self) -> list[Op]:
        """The ops that do not depend on the state, and can work on many steps at once."""
        stacked, found = set(self.reads), []
        for op in self.ops:
            if self._works_by_row(op, stacked):
                stacked.add(op.output)
                found.append(op)
        return found if any(op.is_heavy for op in found) else []

    def _works_by_row(self, op: Op, stacked: Container[Tensor]) -> bool:
        rank = len(op.output.shape or ())
        if op.dtype != "float32" or not 0 < rank < HIGHEST_RANK or not any(x in stacked for x in op.inputs):
            return False
        if op.operation == "fully_connected":
            x, *stored = op.inputs
            fits = rank == (len(x.shape or ()) if op.options.get("keep_num_dims") else 2)
            is_plain = (
                fits and 0 < len(x.shape or ()) < HIGHEST_RANK and len(stored[0].fixed_shape or ()) == 2
            )
            return is_plain and all(map(self.is_constant, stored)) and not op.options.get("weights_format")
        return op.operation in BROADCASTING | UNARY and all(
            len(x.shape or ()) == rank if x in stacked else self.is_constant(x) or x in self.invariants
            for x in op.inputs
        )


def scan_of(loop: Op) -> Scan | None:
    """None unless it is a counted loop of plain ops. Whatever is not understood is carried as state."""
    if loop.type != "WHILE" or loop.custom:
        return None
    body: Subgraph = loop.attributes["body"]
    sides = loop.inputs, loop.outputs, body.inputs, body.outputs, loop.attributes["cond"].inputs
    if {len(each) for each in sides} != {len(set(body.inputs))} or not all(map(_is_plain, body.ops)):
        return None
    counters = counters_of(loop)
    if not (steps := limit_of(loop, counters)) or (isinstance(steps, int) and steps < 0):
        return None
    arguments = dict(zip(body.inputs, loop.inputs, strict=True))
    changed = {old: new for old, new in zip(body.inputs, body.outputs, strict=True) if old is not uncast(new)}
    reads = {
        op.output: sequence
        for op in body.ops
        if (sequence := sequence_read(op, counters))
        and (sequence in arguments.keys() - changed.keys() or (sequence.read and not sequence.is_opaque))
    }
    outputs = dict(zip(body.inputs, loop.outputs, strict=True))
    used = [old for old, last in outputs.items() if last.consumers or last.is_output]
    rows = {old: row_written(old, changed[old], counters) for old in used if old in changed}
    writes = {old: row for old, row in rows.items() if row and has_rows(arguments[old], steps)}
    carried, needed = {old for old in rows if old not in writes}, set[Tensor]()
    while True:
        results = [*(changed[old] for old in carried), *writes.values()]
        ops = computing(results, body.ops, reads)
        needed = {*results, *(tensor for op in ops for tensor in op.inputs)}
        if not (more := needed & changed.keys() - carried):
            break
        carried |= more
        writes = {old: row for old, row in writes.items() if old not in more}  # the cell looks back at these
    states = {old: new for old, new in changed.items() if old in carried}
    last_rows = [old for old in writes if _needs_one_row(outputs[old])]
    states |= {old: writes.pop(old) for old in last_rows}
    made = {*reads, *(tensor for op in ops for tensor in op.outputs)}
    is_closed = all(each in made or each in arguments or each.read for each in needed)
    # A body's inputs share memory with the loop's outputs, so a state that is only swapped is fragile.
    if not results or not made.issuperset(results) or not is_closed:
        return None
    reads = {row: sequence for row, sequence in reads.items() if row in needed}
    return Scan(loop, steps, arguments, states, reads, writes, last_rows, ops)


def computing(wanted: Iterable[Tensor], ops: list[Op], given: Container[Any]) -> list[Op]:
    """Those of `ops` that it takes, in their order."""
    needed, found = set(wanted), []
    for op in reversed(ops):
        if any(each in needed and each not in given for each in op.outputs):
            needed.update(op.inputs)
            found.append(op)
    return found[::-1]


def _is_plain(op: Op) -> bool:
    types = {tensor.dtype for tensor in (*op.inputs, *op.outputs)}
    return op.operation in MOVABLE and bool(op.inputs and op.outputs) and "string" not in types


def _needs_one_row(output: Tensor) -> bool:
    """Older converters write every step, even if only the last is returned."""
    takes = [index_of(op) if op.operation == "strided_slice" else None for op in output.consumers]
    return not output.is_output and all(index and index[0] == -1 for index in takes)
