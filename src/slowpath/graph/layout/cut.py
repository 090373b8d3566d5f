"""A minimum cut: the cheapest way to split nodes in two, when each edge is paid for if it is split."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

import numpy as np

UNCUTTABLE = 2**30  # SciPy's flows are 32-bit
YES, NO = "yes", "no"


class Cut:
    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {YES: 0, NO: 1}
        self._costs: Counter[tuple[int, int]] = Counter()
        self._ties: set[tuple[int, int]] = set()

    def charge(self, yes: Hashable, no: Hashable, cost: int) -> None:
        """`cost` is due if the first ends up on the side of YES, and the second on that of NO."""
        if cost > 0 and yes != no:
            self._costs[self._edge(yes, no)] += cost

    def imply(self, yes: Hashable, also: Hashable) -> None:
        self._ties.add(self._edge(yes, also))

    def refused(self) -> set[Hashable]:
        """The side of NO in a cheapest split. A node that could be on either is not in it."""
        from scipy.sparse import csgraph, csr_matrix  # slow to import, and few models get here

        unit = 1 + self._costs.total() // (UNCUTTABLE // 2)
        costs = {edge: -(-cost // unit) for edge, cost in self._costs.items()}
        costs |= dict.fromkeys(self._ties, UNCUTTABLE - 1)
        ends = np.array(list(costs), np.int32).reshape(-1, 2).T
        size = len(self._numbers)
        capacity = csr_matrix((np.array(list(costs.values()), np.int32), tuple(ends)), shape=(size, size))
        has_room = capacity - csgraph.maximum_flow(capacity, 0, 1).flow > 0
        nodes = list(self._numbers)
        return {nodes[at] for at in csgraph.breadth_first_order(has_room.T, 1, return_predecessors=False)}

    def _edge(self, start: Hashable, end: Hashable) -> tuple[int, int]:
        first, second = (self._numbers.setdefault(node, len(self._numbers)) for node in (start, end))
        return first, second
