"""A scan as nested loops over blocks of steps.

A WHILE copies all that its body returns, so no op can write one row of a long output cheaply. Here each loop
keeps only the rows of its own block, in a shift register: the new ones join at the end, and as many drop off
the front. No shape changes from step to step, so nothing is prepared again, and XNNPACK takes the whole step.
If the blocks do not divide the length, the first is short, and its unused rows drop off the front in the end.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from slowpath.formats.litert.loops import LoopTransaction, Values
from slowpath.graph.mutable import Value
from slowpath.graph.view import Op, Tensor
from slowpath.passes.recurrent.counting import has_rows
from slowpath.passes.recurrent.scan import Scan, computing

Index = int | Value
ON_NUMBERS: dict[str, Callable[[int, int], int]] = {
    "sub": operator.sub,
    "floor_mod": operator.mod,
    "maximum": max,
}


@dataclass(frozen=True)
class ScanWriter:
    """Values go by the body's tensors. That of a row which is read, or computed ahead, has all its steps."""

    graph: LoopTransaction
    scan: Scan

    def replace_loop(self, spans: Sequence[int] | None) -> None:
        """`spans` are the steps in a block at each level, each a multiple of the next. None unrolls it."""
        graph, scan = self.graph, self.scan
        graph.retire(scan.op)
        passed = [*scan.states, *scan.writes, *scan.invariants]
        values: Values = {each: self._argument(each) for each in passed}
        values |= {each: self._rows(values[each], [0]) for each in scan.last_rows}
        for row, sequence in scan.reads.items():
            values[row] = self._argument(sequence)
            if spans == () and isinstance(scan.steps, int) and scan.hoisted:
                is_exact = has_rows(scan.arguments.get(sequence, sequence), scan.steps)
                values[row] = values[row] if is_exact else self._rows(values[row], range(scan.steps))
        steps = scan.steps if isinstance(scan.steps, int) else graph.read(scan.steps)
        results = self._unrolled(values) if spans is None else self._loop(values, 0, steps, spans)
        outputs = dict(zip(scan.arguments, scan.op.outputs, strict=True))
        for inner, output in outputs.items():
            if (output.consumers or output.is_output) and inner not in scan.last_rows:
                graph.redirect(output, results.get(inner) or graph.read(scan.arguments[inner]))
        for inner in scan.last_rows:
            for reader in outputs[inner].consumers:
                graph.retire(reader)
                [taken] = graph.copy(reader, [results[inner], *map(graph.read, reader.inputs[1:])])
                graph.redirect(reader.output, taken)

    def _argument(self, inner: Tensor) -> Value:
        """Described as the body has it, which may know more or less of its shape than the caller."""
        return replace(Value.like(inner), ref=self.graph.read(self.scan.arguments.get(inner, inner)).ref)

    def _loop(self, values: Values, first: Index, end: Index, spans: Sequence[int]) -> Values:
        """Runs the steps from `first` to `end`, and returns the states and the registers."""
        graph, scan, span = self.graph, self.scan, spans[0] if spans else 1
        stacked = list(scan.reads) if spans else self._hoist(values, end)
        start = (
            self._apply("sub", first, self._apply("floor_mod", self._apply("sub", first, end), span))
            if spans
            else first
        )
        is_even = isinstance(start, int) and start == first
        carried: Values = {"at": self._scalar(start)}
        carried |= {key: values[key] for key in (*scan.states, *scan.writes)}
        bounds = {"end": end} if is_even or not spans else {"end": end, "first": first}
        fixed: Values = {key: values[key] for key in (*stacked, *scan.invariants)}
        fixed |= {key: bound for key, bound in bounds.items() if isinstance(bound, Value)}

        def goes_on(inner: Values) -> Value:
            return graph.emit(
                "less", [inner["at"], self._scalar(inner.get("end", end))], like=Value((), "bool")
            )

        def step(inner: Values) -> Values:
            at = inner["at"]
            following: Values = {"at": graph.emit("add", [at, self._scalar(span)])}
            if spans:
                made = self._block(inner, None if is_even else inner.get("first", first), spans)
            else:
                made = self._cell(inner | {row: self._row(inner[row], at, row) for row in stacked})
            shifted = {key: self._shifted(inner[key], made[key], span) for key in scan.writes}
            return following | made | shifted

        return graph.loop(carried, fixed, goes_on, step)

    def _block(self, values: Values, first: Index | None, spans: Sequence[int]) -> Values:
        """The block at `at`, which has no steps before `first`."""
        graph, at, (span, *inner) = self.graph, values.pop("at"), spans
        positions = graph.emit("add", [graph.integers(range(span)), at])
        if first is not None:
            positions = graph.emit("maximum", [positions, self._scalar(first)])
        skipped = 0 if first is None else self._apply("maximum", self._apply("sub", first, at), 0)
        block: Values = {row: self._rows(values[row], positions) for row in self.scan.reads}
        # Only the shape of a new register matters.
        block |= {key: self._rows(values[key], [0] * span) for key in self.scan.writes}
        results = self._loop(values | block, skipped, span, inner)
        del results["at"]
        return results

    def _unrolled(self, values: Values) -> Values:
        graph, scan = self.graph, self.scan
        assert isinstance(scan.steps, int)
        self._compute(values, [x for op in scan.ops for x in op.inputs if scan.is_constant(x)])
        made: list[Values] = []
        for at in range(scan.steps):
            rows = {row: self._row(values[row], self._scalar(at), row) for row in scan.reads}
            made.append(self._cell(values | rows))
            values |= {key: made[-1][key] for key in scan.states}
        return made[-1] | {key: graph.concat([each[key] for each in made], 0) for key in scan.writes}

    def _cell(self, values: Values) -> Values:
        """One step: the next states, and the rows to write."""
        self._compute(values, self.scan.results)
        return {key: values[result] for key, result in (self.scan.states | self.scan.writes).items()}

    def _hoist(self, values: Values, count: Index) -> list[Tensor]:
        """Computes what it can for `count` steps at once. Returns the rows that a step then reads."""
        graph, scan, stacked = self.graph, self.scan, list(self.scan.reads)
        for op in scan.hoisted:
            assert isinstance(count, int)
            self._compute(values, op.inputs)
            inputs, row = [values[each] for each in op.inputs], Value.like(op.output)
            result = _stacked(row, count)
            if op.operation == "fully_connected" and not op.options.get("keep_num_dims"):
                rows, width = result.stored_shape[1] or 1, (inputs[1].shape[0] or 0)
                flat = replace(
                    row, shape=(row.shape[0] and count * rows, width), stored_shape=(count * rows, width)
                )
                [product] = graph.copy(op, inputs, [flat])
                values[op.output] = graph.emit(
                    "reshape", [product, graph.integers([count, -1, width])], like=result
                )
            else:
                [values[op.output]] = graph.copy(op, inputs, [result])
            stacked.append(op.output)
        rest = computing(scan.results, scan.ops, stacked)
        needed = {*scan.results, *(each for op in rest for each in op.inputs)}
        return [each for each in stacked if each in needed]

    def _compute(self, values: Values, wanted: Iterable[Tensor]) -> None:
        wanted = list(wanted)
        for op in computing(wanted, self.scan.ops, values):
            self._copy(op, values)
        for tensor in wanted:
            self._value(tensor, values)

    def _copy(self, op: Op, values: Values) -> None:
        outputs = self.graph.copy(op, [self._value(each, values) for each in op.inputs])
        values.update(zip(op.outputs, outputs, strict=True))

    def _value(self, tensor: Tensor, values: Values) -> Value:
        """What is missing is a constant, which each subgraph declares and unpacks for itself."""
        if tensor not in values:
            if tensor in self.scan.arguments:
                values[tensor] = self._value(self.scan.arguments[tensor], values)
            elif tensor.producer and not tensor.read:
                self._copy(tensor.producer, values)
            else:
                values[tensor] = self.graph.read(tensor)
        return values[tensor]

    def _shifted(self, register: Value, rows: Value, count: int) -> Value:
        length = register.stored_shape[0] or 0
        joined = _with_rows(register, register.shape[0] and length + count, length + count)
        joined = self.graph.emit("concat", [register, rows], like=joined, axis=0)
        return self.graph.window(joined, {0: (count, None, 1)}, register.shape)

    def _row(self, sequence: Value, at: Value, row: Tensor) -> Value:
        return self.graph.emit("gather", [sequence, at], like=Value.like(row), axis=0)

    def _rows(self, x: Value, positions: Value | Sequence[int]) -> Value:
        positions = positions if isinstance(positions, Value) else self.graph.integers(positions)
        count = positions.shape[0] or 0
        return self.graph.emit("gather", [x, positions], like=_with_rows(x, count, count), axis=0)

    def _scalar(self, index: Index) -> Value:
        return self.graph.integers(index) if isinstance(index, int) else index

    def _apply(self, operation: str, left: Index, right: Index) -> Index:
        if isinstance(left, int) and isinstance(right, int):
            return ON_NUMBERS[operation](left, right)
        return self.graph.emit(operation, [self._scalar(left), self._scalar(right)])


def _stacked(row: Value, count: int) -> Value:
    return replace(row, shape=(count, *row.shape), stored_shape=(count, *row.stored_shape))


def _with_rows(x: Value, declared: int | None, stored: int) -> Value:
    return replace(x, shape=(declared, *x.shape[1:]), stored_shape=(stored, *x.stored_shape[1:]))
