"""One function's ops with the transposes taken out: who wants which tensor in which layout."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod

from slowpath.graph.layout.movable import Movable, as_movable, stored_source, transpose_order
from slowpath.graph.layout.orders import Order, elements_moved, order_of, then, without
from slowpath.graph.shapes import Sizes
from slowpath.graph.view import Op, Tensor


@dataclass(frozen=True)
class View:
    """A tensor as a transpose of `root`, which no transpose makes."""

    root: Tensor
    order: Order = ()


class Network:
    """A root costs one transpose for each layout that it is wanted in, other than the one it is made in.

    `ops` are in the order that they run. Those that `is_pinned` accepts stay as they are.
    """

    def __init__(
        self, ops: Sequence[Op], sizes: Mapping[Tensor, Sizes], is_pinned: Callable[[Op], bool]
    ) -> None:
        self.ops, self.sizes = ops, sizes
        self.transposes: dict[Op, Order] = {}
        self.movables: dict[Op, Movable] = {}
        self.moved: dict[Op, Order] = {}
        self._views: dict[Tensor, View] = {}
        waiting = set(ops)
        for op in ops:
            # Only a TensorFlow 1 loop reads what comes later.
            if not any(tensor.producer in waiting for tensor in op.inputs) and not is_pinned(op):
                self._classify(op)
            waiting.remove(op)

        # By op, the positions of the inputs that change layout with it.
        self.followers = {op: self._followers(movable) for op, movable in self.movables.items()}
        self.read_as_is = self._read_as_is()
        self.wanted: dict[Tensor, Counter[Order]] = defaultdict(Counter)
        for view in (
            *map(self.view, self.read_as_is),
            *(each for op in self.movables for each in self.reads(op)),
        ):
            self.wanted[view.root][view.order] += 1

    def view(self, tensor: Tensor) -> View:
        return self._views.get(tensor) or View(tensor)

    def reads(self, op: Op) -> Iterator[View]:
        return (self.view(op.inputs[at]) for at in self.followers[op])

    def is_indifferent(self, tensor: Tensor) -> bool:
        """Whether it broadcasts the same way against any layout."""
        is_single = stored_source(tensor) is not None and prod(self.sizes[tensor]) == 1
        return is_single or not self.sizes[tensor]

    def made_in(self, root: Tensor, order: Order | None = None) -> Order:
        """The layout that `root` is made in, or would be if its op moved to `order`."""
        op = root.producer
        if op is None or op not in self.movables or (root is not op.outputs[0] and self._by_channel(op)):
            return ()
        return without(self.moved.get(op, ()) if order is None else order, self.movables[op].dropped)

    def move(self, op: Op, order: Order) -> None:
        """The order () moves it back."""
        before = self.moved.pop(op, ())
        for view in self.reads(op):
            wanted = self.wanted[view.root]
            wanted[then(view.order, before)] -= 1
            wanted[then(view.order, order)] += 1
        if order:
            self.moved[op] = order

    def cost_of_root(self, root: Tensor) -> int:
        made = self.made_in(root)
        layouts = [layout for layout, readers in self.wanted[root].items() if readers and layout != made]
        return sum(elements_moved(self.sizes[root], made, layout) for layout in layouts)

    def cost_of_moving(self, op: Op, order: Order) -> int:
        """An operand of lower rank that is computed, such as a variable, needs a transpose of its own."""
        rank, total = self.movables[op].rank, 0
        for tensor in self.broadcast_operands(op):
            sizes = (1,) * (rank - len(self.sizes[tensor])) + self.sizes[tensor]
            total += 0 if stored_source(tensor) else elements_moved(sizes, (), order)
        return total

    def broadcast_operands(self, op: Op) -> list[Tensor]:
        movable, followers = self.movables[op], set(self.followers[op])
        others = (op.inputs[at] for at in movable.data if at not in followers)
        return [tensor for tensor in others if not self.is_indifferent(tensor)]

    def _by_channel(self, op: Op) -> bool:
        """Such an op's further outputs are statistics, with one axis."""
        return self.movables[op].last_axis is not None

    def _rank(self, tensor: Tensor) -> int | None:
        return len(self.sizes[tensor]) if tensor in self.sizes else None

    def _classify(self, op: Op) -> None:
        if (axes := transpose_order(op)) is not None:
            if self._rank(op.inputs[0]) == len(axes) and not stored_source(op.inputs[0]):
                source, self.transposes[op] = self.view(op.inputs[0]), order_of(axes)
                self._views[op.outputs[0]] = View(source.root, then(source.order, order_of(axes)))
        elif (movable := as_movable(op, self._rank)) and movable.rank > 1 and self._followers(movable):
            self.movables[op] = movable

    def _followers(self, movable: Movable) -> list[int]:
        operands = ((at, movable.op.inputs[at]) for at in movable.data)
        return [at for at, each in operands if self._rank(each) == movable.rank and not stored_source(each)]

    def _read_as_is(self) -> set[Tensor]:
        own = set(self.ops)
        tensors: set[Tensor] = set()
        for op in self.ops:
            adaptable = {0} if op in self.transposes else set(self.followers.get(op, ()))
            tensors.update(tensor for at, tensor in enumerate(op.inputs) if at not in adaptable)
            tensors.update(
                each for each in op.outputs if each.is_output or not own.issuperset(each.consumers)
            )
        return tensors
