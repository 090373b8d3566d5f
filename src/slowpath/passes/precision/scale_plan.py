"""Chooses the shifts at which each op reads and writes, so that all fits in float16 with few added ops.

A MUL takes a tensor from any shift to any other, so each op can be settled by itself: first in the order
that they run, and then backwards, which moves those MULs up into the weights of earlier ops.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import log2, prod

import numpy as np

from slowpath.graph.view import Array, Op, Tensor
from slowpath.passes.precision.scale_limits import SHIFTS, WIDEST, Limits
from slowpath.passes.precision.scaling_laws import Law, law_of

# Beside the cost of an added op, these only break ties.
NEW_CONSTANT, CARRIED, PER_BIT, PER_DOUBLING_OF_SIZE, LATER = 0.01, 0.05, 1e-4, 0.01, 0.005


@dataclass(frozen=True)
class Shifts:
    inputs: tuple[int, ...]
    output: int = 0


@dataclass(frozen=True)
class Plan:
    """`stuck` holds each tensor that stays out of range, with the tensor and the op to blame."""

    shifts: dict[Op, Shifts]  # of the ops that change
    stuck: dict[Tensor, tuple[Tensor, Op | None]]  # no op where the caller gives or gets that tensor


def plan_shifts(ops: Sequence[Op], limits: Limits) -> Plan:
    stuck: dict[Tensor, tuple[Tensor, Op | None]] = {}
    laws = {op: law for op in ops if (law := law_of(op))}
    while obstacles := _obstacles(ops, laws, limits):
        for obstacle in obstacles:
            for tensor in _spoiled_with(obstacle[0], limits):
                stuck.setdefault(tensor, obstacle)
        limits.as_they_are.update(stuck)
    planner = _Planner(laws, limits)
    for op in laws:
        planner.settle(op, looks_ahead=False)
    for op in reversed(laws):
        planner.settle(op, looks_ahead=True)
    return Plan({op: each for op, each in planner.shifts.items() if any((*each.inputs, each.output))}, stuck)


def _obstacles(ops: Sequence[Op], laws: dict[Op, Law], limits: Limits) -> list[tuple[Tensor, Op | None]]:
    """The spoiled tensors that something needs as they are."""
    found: list[tuple[Tensor, Op | None]] = []
    for op in ops:
        spoiled = [each for each in (*op.inputs, *op.outputs) if limits.spoiled(each)]
        if spoiled and (op not in laws or _Planner(laws, limits).best(op, False) is None):
            found += [(each, op) for each in spoiled]
        for tensor in (each for each in spoiled if not each.is_constant):
            found += [(tensor, None)] if tensor.is_output or tensor.producer is None else []
            found += [
                (tensor, each) for each in (tensor.producer, *tensor.consumers) if each and each not in laws
            ]
        if op in laws:
            free = {*laws[op].biases, *(at for term in laws[op].terms for at in term.positions)}
            found += [(each, op) for at, each in enumerate(op.inputs) if at not in free and each in spoiled]
    return found


def _spoiled_with(start: Tensor, limits: Limits) -> list[Tensor]:
    """It is no use to mend a part of a stretch of tensors that are out of range."""
    found = {start: None}
    pending = [start]
    while pending:
        tensor = pending.pop()
        for op in filter(None, (tensor.producer, *tensor.consumers)):
            fresh = [each for each in (*op.inputs, *op.outputs) if each not in found and limits.spoiled(each)]
            found |= dict.fromkeys(fresh)
            pending += fresh
    return list(found)


class _Planner:
    def __init__(self, laws: dict[Op, Law], limits: Limits) -> None:
        self._laws, self._limits = laws, limits
        self.shifts: dict[Op, Shifts] = {}

    def settle(self, op: Op, looks_ahead: bool) -> None:
        self.shifts[op] = self.best(op, looks_ahead) or Shifts((0,) * len(op.inputs))

    def best(self, op: Op, looks_ahead: bool) -> Shifts | None:
        """By trying all. With `looks_ahead`, the op's readers have been settled."""
        law = self._laws[op]
        grids = np.meshgrid(*[SHIFTS] * len(law.terms), indexing="ij", sparse=True)
        exact = sum(term.power * grid for term, grid in zip(law.terms, grids, strict=True))
        output = np.clip(exact, -WIDEST, WIDEST).astype(int)
        biases = [self._reading(op.inputs[at], is_summed=True) for at in law.biases]
        writing = np.sum([*biases, *(self._writing(each, looks_ahead) for each in op.outputs)], axis=0)
        is_possible = (output == exact) & ((output == 0) | (not law.is_clipped))
        cost = np.where(is_possible, writing[output + WIDEST], np.inf)
        for term, grid in zip(law.terms, grids, strict=True):
            for tensor in dict.fromkeys(op.inputs[at] for at in term.positions):
                cost = cost + self._reading(tensor, term.is_summed)[grid + WIDEST]
        choice = np.unravel_index(cost.argmin(), cost.shape)
        if np.isinf(cost[choice]):
            return None
        shifts = dict.fromkeys(law.biases, int(output[choice]))
        for term, index in zip(law.terms, choice, strict=True):
            shifts |= dict.fromkeys(term.positions, int(SHIFTS[index]))
        return Shifts(tuple(shifts.get(at, 0) for at in range(len(op.inputs))), int(output[choice]))

    def _reading(self, tensor: Tensor, is_summed: bool) -> Array:
        made = self.shifts.get(tensor.producer) if tensor.producer else None
        now = made.output if made else 0
        change = NEW_CONSTANT if tensor.is_constant else _added_op(tensor)
        return np.asarray(self._limits.cost(tensor, is_summed) + change * (now != SHIFTS))

    def _writing(self, tensor: Tensor, looks_ahead: bool) -> Array:
        cost = self._limits.cost(tensor) + CARRIED * (SHIFTS != 0) + PER_BIT * abs(SHIFTS)
        for wanted in self._wanted(tensor) if looks_ahead else ():
            cost = cost + (_added_op(tensor) + CARRIED + LATER) * (wanted != SHIFTS)
        return np.asarray(cost)

    def _wanted(self, tensor: Tensor) -> set[int]:
        wanted = {0} if tensor.is_output else set()
        for op in tensor.consumers:
            shifts = self.shifts[op].inputs if op in self.shifts else (0,) * len(op.inputs)
            wanted |= {shift for each, shift in zip(op.inputs, shifts, strict=True) if each is tensor}
        return wanted


def _added_op(tensor: Tensor) -> float:
    return 1 + PER_DOUBLING_OF_SIZE * log2(max(prod(tensor.stored_shape or ()), 1))
