"""Carries out a plan, through the few edits that each format supplies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

from slowpath.graph.layout import op_types as types
from slowpath.graph.layout.movable import integers_in, stored_source
from slowpath.graph.layout.network import View
from slowpath.graph.layout.orders import Order, between, inverse, then
from slowpath.graph.layout.plan import Plan
from slowpath.graph.view import Array, Op, Tensor


class LayoutEditor(Protocol):
    """Edits one function or subgraph. What stands for a tensor in these calls is the format's affair."""

    def retire(self, op: Op) -> None:
        """Drop `op`. The ops that are added next go in its place."""

    def existing(self, tensor: Tensor) -> Any: ...
    def constant(self, values: Array, like: Tensor | None = None) -> Any: ...
    def transpose(self, x: Any, order: Order) -> Any: ...
    def unpack(self, op: Op, x: Any) -> Any:
        """What `op` does to a stored constant, done to another."""

    def with_leading_axis(self, x: Any) -> Any: ...
    def take(self, x: Any, rows: Order) -> Any: ...

    def copy(
        self, op: Op, inputs: Sequence[Any], orders: Sequence[Order], options: Mapping[str, Any]
    ) -> list[Any]:
        """The same op on other inputs. `orders` says how each output is laid out against the old one."""

    def replace(self, tensor: Tensor, x: Any) -> None:
        """Whatever reads `tensor` reads `x` from now on."""


def apply_plan(plan: Plan, editor: LayoutEditor) -> None:
    _Application(plan, editor).run()


class _Application:
    def __init__(self, plan: Plan, editor: LayoutEditor) -> None:
        self._network, self._editor, self._gone = plan.network, editor, set(plan.gone)
        self._ready: dict[View, Any] = {}
        self._constants: dict[tuple[Tensor, Order], Any] = {}

    def run(self) -> None:
        network, editor = self._network, self._editor
        for op in network.ops:
            may_stay = op in network.transposes and op not in self._gone
            if may_stay and network.view(op.outputs[0]) not in self._ready:
                self._ready[network.view(op.outputs[0])] = editor.existing(op.outputs[0])
            elif op in network.transposes or op in network.moved:
                editor.retire(op)
                if op in network.moved:
                    self._move(op, network.moved[op])
                for tensor in op.outputs:
                    if tensor in self._still_read:
                        editor.replace(tensor, self._fetch(network.view(tensor)))

    @cached_property
    def _still_read(self) -> set[Tensor]:
        network = self._network
        unmoved = (op for op in network.movables if op not in network.moved)
        return network.read_as_is | {tensor for op in unmoved for tensor in op.inputs}

    def _fetch(self, view: View) -> Any:
        if view not in self._ready:
            made = View(view.root, self._network.made_in(view.root))
            source = self._ready[made] if made in self._ready else self._editor.existing(view.root)
            order = between(made.order, view.order)
            self._ready[view] = self._editor.transpose(source, order) if order else source
        return self._ready[view]

    def _move(self, op: Op, order: Order) -> None:
        network, editor, movable = self._network, self._editor, self._network.movables[op]
        changes = movable.changes(order)
        inputs = {at: editor.constant(values) for at, values in changes.inputs.items()}
        inputs |= {at: self._rows_reordered(op.inputs[at], order) for at in movable.rows}
        for at, view in zip(network.followers[op], network.reads(op), strict=True):
            inputs[at] = self._fetch(View(view.root, then(view.order, order)))
        for at in movable.data:
            if at not in inputs and not network.is_indifferent(op.inputs[at]):
                inputs[at] = self._broadcast_operand(op.inputs[at], order)
        operands = [
            inputs[at] if at in inputs else editor.existing(each) for at, each in enumerate(op.inputs)
        ]
        layouts = [network.made_in(tensor) for tensor in op.outputs]
        results = editor.copy(op, operands, layouts, changes.options)
        if op.type in types.SHAPES:
            results = [editor.take(results[0], inverse(order))]
        self._ready.update(zip(map(View, op.outputs, layouts), results, strict=True))

    def _rows_reordered(self, tensor: Tensor, order: Order) -> Any:
        values = integers_in(tensor)
        if values is None:
            return self._editor.take(self._editor.existing(tensor), order)
        return self._editor.constant(values[list(order)])

    def _broadcast_operand(self, tensor: Tensor, order: Order) -> Any:
        if stored_source(tensor):
            if (tensor, order) not in self._constants:
                self._constants[tensor, order] = self._stored_reordered(tensor, order)
            return self._constants[tensor, order]
        operand = self._editor.existing(tensor)
        for _ in range(len(order) - len(self._network.sizes[tensor])):
            operand = self._editor.with_leading_axis(operand)
        return self._editor.transpose(operand, order)

    def _stored_reordered(self, tensor: Tensor, order: Order) -> Any:
        if not tensor.read:
            assert tensor.producer is not None
            packed = self._stored_reordered(tensor.producer.inputs[0], order)
            return self._editor.unpack(tensor.producer, packed)
        stored = tensor.read()
        values = stored.reshape((1,) * (len(order) - stored.ndim) + stored.shape).transpose(order)
        while values.ndim > stored.ndim and len(values) == 1:
            values = values[0]
        return self._editor.constant(values, like=tensor)
