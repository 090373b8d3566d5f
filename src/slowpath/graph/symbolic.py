"""The integers that a graph works out from its tensors' sizes, as formulas that hold at every size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from slowpath.graph.moves import axis_of, data_of, views_of
from slowpath.graph.view import Array, Op, Tensor

MOST_OPS = 200
ONE = "one"


@dataclass(frozen=True)
class Formula:
    """A sum of terms, each times a whole number. A term is ONE, a size, or a remainder."""

    terms: frozenset[tuple[Hashable, int]]

    @classmethod
    def of(cls, term: Hashable, factor: int = 1) -> Formula:
        return cls(frozenset([(term, factor)] if factor else []))

    @property
    def value(self) -> int | None:
        """None if it depends on a size."""
        factors = dict(self.terms)
        return None if factors.keys() - {ONE} else factors.get(ONE, 0)

    def __add__(self, other: Formula) -> Formula:
        total = Counter(dict(self.terms))
        total.update(dict(other.terms))
        return Formula(frozenset((term, factor) for term, factor in total.items() if factor))

    def __sub__(self, other: Formula) -> Formula:
        return self + Formula(frozenset((term, -factor) for term, factor in other.terms))

    def __mod__(self, other: Formula) -> Formula:
        return Formula.of(("mod", self, other))


class Arithmetic:
    """`ops` collects the ops behind the tensors asked for, each after those that it reads.

    `ranks` gives those that the file does not.
    """

    def __init__(self, ranks: Mapping[Tensor, int]) -> None:
        self._ranks = ranks
        self._values: dict[Tensor, Array] = {}
        self.ops: list[Op] = []

    def value_of(self, wanted: Tensor) -> Array | None:
        """An array of formulas. None if an op on the way is not understood."""
        pending = [wanted]
        while pending:
            tensor, op = pending[-1], pending[-1].producer
            if tensor in self._values:
                pending.pop()
            elif (numbers := tensor.integers) is not None:
                self._values[tensor] = _array([Formula.of(ONE, each) for each in numbers]).reshape(
                    tensor.fixed_shape or ()
                )
            elif op is None or op.ref is None or len(self.ops) + len(pending) > MOST_OPS:
                return None
            elif op.operation != "shape" and (
                missing := [each for each in op.inputs if each not in self._values]
            ):
                pending.append(missing[0])
            else:
                try:
                    self._values.update(zip(op.outputs, self._run(op), strict=True))
                except ValueError:
                    return None
                self.ops.append(op)
        return self._values[wanted]

    def _run(self, op: Op) -> list[Array]:
        """Empty if the op is not understood."""
        name, first = op.operation, op.inputs[0] if op.inputs else None
        if first is None or "activation" in op.options or op.outputs[0].dtype not in ("int32", "int64"):
            return []
        if name == "shape":
            rank = self._ranks.get(first) or len(first.shape or ())
            return [_array([Formula.of((first, axis)) for axis in range(rank)])] if rank else []
        values = [self._values[tensor] for tensor in op.inputs]
        if name in ("add", "sub", "floor_mod"):
            return [_array({"add": np.add, "sub": np.subtract, "floor_mod": np.mod}[name](*values))]
        if name == "reshape" and len(values) == 2 and (sizes := op.inputs[1].integers) is not None:
            return [values[0].reshape(sizes)]
        if name == "pack":
            return [np.stack(values, axis_of(op) or 0)]
        if name == "concat" and (axis := axis_of(op)) is not None:
            return [np.concatenate(values if op.type == "CONCATENATION" else values[:-1], axis)]
        return values if name == "cast" else views_of(op, self._values[data_of(op)]) or []


def _array(formulas: object) -> Array:
    return np.array(formulas, dtype=object)
