"""Chooses the ops that change layout, so that the fewest elements get transposed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass

from slowpath.graph.layout.cut import NO, YES, Cut
from slowpath.graph.layout.movable import transpose_order
from slowpath.graph.layout.network import Network
from slowpath.graph.layout.orders import Order, between, elements_moved, then
from slowpath.graph.layout.sizes import estimate_sizes
from slowpath.graph.view import Graph, Op, Tensor

ORDERS_TRIED = 3  # in each region


@dataclass(frozen=True)
class Plan:
    """For one function or subgraph. `gone` holds the transposes that no longer run where they did."""

    network: Network
    gone: tuple[Op, ...]
    elements_saved: int


def plan_layouts(graph: Graph, is_pinned: Callable[[Op], bool] = lambda op: False) -> list[Plan]:
    """Only plans that gain."""
    if all(transpose_order(op) is None for op in graph.ops):
        return []
    sizes = estimate_sizes(graph.ops)
    functions: dict[Hashable, dict[Hashable, Op]] = defaultdict(dict)
    unsure = set()
    for op in graph.ops:
        first = functions[op.ref[0]].setdefault(op.ref, op)  # one edit serves all of a function's callers
        ranks = ([len(sizes.get(tensor, ())) for tensor in each.inputs] for each in (op, first))
        if op.compiled_in or next(ranks) != next(ranks):  # XLA chooses layouts itself
            unsure.add(first)
    networks = (
        Network(list(ops.values()), sizes, lambda op: op in unsure or is_pinned(op))
        for ops in functions.values()
    )
    return [
        plan for network in networks if network.transposes and (plan := _plan(network)).elements_saved > 0
    ]


def _plan(network: Network) -> Plan:
    before = sum(
        elements_moved(network.sizes[op.inputs[0]], (), order) for op, order in network.transposes.items()
    )
    for region in _regions(network):
        _settle(network, region)
    after = _cost(network, list(network.moved), list(network.wanted))
    return Plan(network, tuple(_gone(network)), before - after)


def _gone(network: Network) -> Iterator[Op]:
    kept = set()
    for op, order in network.transposes.items():
        view = network.view(op.outputs[0])
        is_direct = view.root is op.inputs[0] and view.root.producer not in network.moved
        if is_direct and order and network.wanted[view.root][order] and view not in kept:
            kept.add(view)
        else:
            yield op


def _regions(network: Network) -> Iterator[list[Op]]:
    """Movable ops that read the same tensors, or each other's, with no transpose in between."""
    touching: dict[Tensor, list[Op]] = defaultdict(list)

    def tensors_of(op: Op) -> list[Tensor]:
        outputs = [] if network.movables[op].dropped else op.outputs
        return [*(op.inputs[at] for at in network.followers[op]), *outputs]

    for op in network.movables:
        for tensor in tensors_of(op):
            touching[tensor].append(op)
    seen = set()
    for start in network.movables:
        if start not in seen:
            seen.add(start)
            region = [start]
            for op in region:  # grows as it is walked
                for other in (each for tensor in tensors_of(op) for each in touching.pop(tensor, ())):
                    if other not in seen:
                        seen.add(other)
                        region.append(other)
            yield region


def _cost(network: Network, ops: Sequence[Op], roots: Collection[Tensor]) -> int:
    operands = sum(network.cost_of_moving(op, network.moved[op]) for op in ops if op in network.moved)
    return operands + sum(map(network.cost_of_root, roots))


def _settle(network: Network, region: Sequence[Op]) -> None:
    """The cut only proposes: each proposal is priced exactly, and must beat leaving the region alone."""
    read = (view.root for op in region for view in network.reads(op))
    roots = dict.fromkeys([*read, *(tensor for op in region for tensor in op.outputs)])
    lowest, best = _cost(network, region, roots), {}
    for order in _promising_orders(network, region):
        if not lowest:
            break
        chosen = _best_to_move(network, region, roots, order)
        for op in chosen:
            network.move(op, order)
        if (cost := _cost(network, region, roots)) < lowest:
            lowest, best = cost, dict.fromkeys(chosen, order)
        for op in chosen:
            network.move(op, ())
    for op, order in best.items():
        network.move(op, order)


def _promising_orders(network: Network, region: Sequence[Op]) -> list[Order]:
    """Those that would cancel a transpose at the region's edge, the largest first."""
    gains: Counter[Order] = Counter()
    for op in region:
        for view in network.reads(op):
            made = network.made_in(view.root)
            gains[between(view.order, made)] += elements_moved(network.sizes[view.root], made, view.order)
        for root in () if network.movables[op].dropped else op.outputs:
            for layout, readers in network.wanted[root].items():
                gains[layout] += elements_moved(network.sizes[root], (), layout) if readers and layout else 0
    return [order for order, gain in gains.most_common(ORDERS_TRIED) if gain]


def _best_to_move(
    network: Network, region: Sequence[Op], roots: Collection[Tensor], order: Order
) -> list[Op]:
    free = dict.fromkeys(op for op in region if network.movables[op].allows(order))
    cut = Cut()
    readers: dict[Tensor, dict[Order, list[Op]]] = defaultdict(lambda: defaultdict(list))
    for op in free:
        cut.charge(op, NO, network.cost_of_moving(op, order))
        for view in network.reads(op):
            readers[view.root][view.order].append(op)
    for root in roots:
        if root in network.sizes:
            _price_root(cut, network, root, root.producer in free, readers[root], order)
    refused = cut.refused()
    return [op for op in free if op not in refused]


def _price_root(
    cut: Cut, network: Network, root: Tensor, may_move: bool, readers: dict[Order, list[Op]], order: Order
) -> None:
    """`readers` are the ops that may move, by the layout that they want now."""
    maker, made = root.producer, network.made_in(root)

    def costs(layout: Order) -> tuple[int, int]:
        """If the root's op stays, and if it moves."""
        sources = (made, network.made_in(root, order) if may_move else made)
        stays, moves = (elements_moved(network.sizes[root], source, layout) for source in sources)
        return stays, moves

    anyway = [each for each, count in network.wanted[root].items() if count > len(readers.get(each, ()))]
    for layout in anyway if may_move else ():
        stays, moves = costs(layout)
        cut.charge(YES, maker, stays)
        cut.charge(maker, NO, moves)
    for layout, ops in readers.items():
        all_move, any_moves = object(), object()
        for op in ops:
            cut.imply(all_move, op)
            cut.imply(op, any_moves)
        if layout not in anyway:
            stays, moves = costs(layout)
            cut.charge(YES, all_move, stays)
            cut.charge(maker, all_move, moves - stays)
        if (moved := then(layout, order)) not in anyway:
            stays, moves = costs(moved)
            cut.charge(any_moves, NO, moves)
            cut.charge(any_moves, maker, stays - moves)
