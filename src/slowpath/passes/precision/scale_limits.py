"""What each shift would cost each tensor in float16. A shift of s stores its values times 2**s."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from math import prod

import numpy as np

from slowpath.graph.view import Array, Op, Tensor
from slowpath.passes.precision.infinities import infinities_in, is_harmless
from slowpath.passes.precision.magnitudes import LARGEST, SMALLEST, SMALLEST_NORMAL, Survey
from slowpath.passes.precision.overflow import divisor_of, under_the_root
from slowpath.passes.precision.scaling_laws import law_of

WIDEST = 48  # float32 has room for this on both sides
SHIFTS = np.arange(-WIDEST, WIDEST + 1)
UNSHIFTED = np.where(SHIFTS == 0, 0.0, np.inf)
HEADROOM = 4  # bits, for inputs that were not seen and for the partial sums of a product
FEW_VALUES = 1024  # a float16 constant of more does not become float32

# Costs, where an added op costs 1.
PER_BIT_OF_HEADROOM, PER_SUBNORMAL_BIT, SUBNORMAL_EPSILON, LOST_EPSILON = 2.0, 3.0, 12.0, 8.0


class Limits:
    """For the `ops` on the GPU. `vanishing` are divisors that round to zero, and have to grow."""

    def __init__(self, ops: Sequence[Op], survey: Survey, vanishing: Collection[Tensor]) -> None:
        self._survey, self._laws = survey, {op: law for op in ops if (law := law_of(op))}
        self._floors: dict[Tensor, float] = {}  # the least size that a division or a logarithm counts on
        self.epsilons: dict[Tensor, float] = {}  # how small such a tensor can get on other inputs
        self._must_grow = set(vanishing)
        self.as_they_are: set[Tensor] = set()  # the tensors that were given up on
        for op in reversed(ops):
            self._note_divisor(op)
            self._pass_floor_back(op)

    def cost(self, tensor: Tensor, is_summed: bool = False) -> Array:
        """For each of SHIFTS. Infinite where the values are lost."""
        seen = self._survey.of(tensor)
        if seen is None or tensor in self.as_they_are or tensor.is_variable:
            return UNSHIFTED
        cost = self._too_large(tensor, seen.peak)
        if not is_summed:
            cost = cost + self._too_small(tensor, min(self._floors.get(tensor, np.inf), seen.quartile))
        if tensor.packed.dtype == "float16" and prod(tensor.fixed_shape or ()) > FEW_VALUES:
            cost = np.where(SHIFTS < 0, np.inf, cost)  # it would lose bits
        return cost

    def _too_large(self, tensor: Tensor, peak: float) -> Array:
        spare = np.log2(LARGEST / max(peak, 1e-30)) - SHIFTS
        lacking = PER_BIT_OF_HEADROOM * np.maximum(HEADROOM - spare, 0) ** 1.5
        cost = np.where(spare < 0, np.inf, lacking)
        if spare[WIDEST] < 0:
            is_fine = is_harmless(infinities_in(tensor, self._survey), self._survey)
        else:  # room is no use to what never changes, or has to be as it is for some op
            ends = [*tensor.consumers, tensor.producer]
            is_fine = tensor.is_constant or tensor.is_output or any(op not in self._laws for op in ends)
        cost[WIDEST] = 0 if is_fine else cost[WIDEST]
        return cost

    def _too_small(self, tensor: Tensor, floor: float) -> Array:
        """Only what a shift makes worse counts, unless the tensor has to grow."""
        sizes = floor * 2.0**SHIFTS
        cost = PER_SUBNORMAL_BIT * np.log2(SMALLEST_NORMAL / np.minimum(sizes, SMALLEST_NORMAL))
        is_lost = sizes < 8 * SMALLEST  # with fewer than three bits
        if epsilon := self.epsilons.get(tensor):
            least = epsilon * 2.0**SHIFTS
            cost += SUBNORMAL_EPSILON * (least < SMALLEST_NORMAL) + LOST_EPSILON * (least < SMALLEST)
        if tensor not in self._must_grow:
            cost, is_lost = np.maximum(cost - cost[WIDEST], 0), is_lost & (SHIFTS < 0)
        return np.where(is_lost, np.inf, cost)

    def _note_divisor(self, op: Op) -> None:
        divisor = divisor_of(op)
        for tensor in {divisor, under_the_root(divisor)} if divisor else ():
            if seen := self._survey.of(tensor):
                self._floors[tensor] = min(seen.least, self._floors.get(tensor, np.inf))
            guard = tensor.made_by("add", "maximum")
            for term in (
                self._survey.of(each) for each in (guard.inputs if guard else ()) if each.is_constant
            ):
                if term and term.low > 0:
                    self.epsilons[tensor] = term.low

    def _pass_floor_back(self, op: Op) -> None:
        """As far as the values are sums of what cannot be negative, and to the root of a square."""
        floor, law = min(self._floors.get(each, np.inf) for each in op.outputs), self._laws.get(op)
        terms = [each for each in law.terms if not op.inputs[each.positions[0]].is_constant] if law else []
        if law is None or floor == np.inf or (len(law.terms) > 1 and len(terms) != 1):
            return
        for term in terms if len(law.terms) > 1 else law.terms:
            weights = [self._survey.of(op.inputs[each.positions[0]]) for each in law.terms if each != term]
            if term.power <= 0 or (weights and op.operation == "div"):
                continue
            needed = (floor / prod(each.peak or 1 for each in weights if each)) ** (1 / term.power)
            for tensor in (op.inputs[at] for at in term.positions):
                if (seen := self._survey.of(tensor)) and (seen.low >= 0 or term.power > 1):
                    self._floors[tensor] = min(max(needed, seen.least), self._floors.get(tensor, np.inf))
                    if not self._must_grow.isdisjoint(op.outputs) and self._floors[tensor] < SMALLEST_NORMAL:
                        self._must_grow.add(tensor)

    def spoiled(self, tensor: Tensor) -> bool:
        """Whether it cannot stay as it is."""
        return bool(np.isinf(self.cost(tensor)[WIDEST]))
