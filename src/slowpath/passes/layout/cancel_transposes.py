"""Transposes pushed through the ops that work on any layout, until they meet and cancel."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from slowpath.formats.model import Model
from slowpath.formats.recognise import read_model
from slowpath.graph.layout import op_types as types
from slowpath.graph.layout.movable import integers_in, stored_source
from slowpath.graph.layout.network import View
from slowpath.graph.layout.orders import Order, between, inverse, then
from slowpath.graph.layout.plan import Plan, plan_layouts
from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.view import Op, Tensor
from slowpath.measure.verify.outputs import EXACT
from slowpath.passes.base import Pass, PassContext, PassResult
from slowpath.passes.layout.conv_folds import as_bias_add, fold_pad
from slowpath.results.errors import Reason, Refusal

NOTHING_CANCELS = "No transpose can be moved so that fewer elements get transposed."
IN_LAYERS = "A Keras model's transposes are in its layers' code. Export it, and fix the export."


def cancel_transposes(signature: str, transposes: Iterable[str] = ()) -> Pass:
    def make(model: Model, context: PassContext) -> PassResult | None:
        view, path, plans = model.graph(signature), context.path_for(model), list[Plan]()
        if view.network:
            raise Refusal(Reason.FORMAT, IN_LAYERS)

        def change(graph: MutableGraph) -> None:
            plans.extend(plan_layouts(view, graph.is_pinned))
            for plan in plans:
                Relayout(plan, graph).run()

        tradeoffs = model.edit(path, change)
        return PassResult(read_model(path), tradeoffs) if plans else None

    return Pass("cancel-transposes", EXACT, make, tuple(transposes), no_match=NOTHING_CANCELS)


class Relayout:
    def __init__(self, plan: Plan, graph: MutableGraph) -> None:
        self._network, self._graph, self._gone = plan.network, graph, set(plan.gone)
        self._ready: dict[View, Value | Tensor] = {}
        self._constants: dict[tuple[Tensor, Order], Value] = {}

    def run(self) -> None:
        network, graph, new = self._network, self._graph, dict[Tensor, Value]()
        for op in network.ops:
            may_stay = op in network.transposes and op not in self._gone
            if may_stay and network.view(op.output) not in self._ready:
                self._ready[network.view(op.output)] = op.output
            elif op in network.transposes or op in network.moved:
                graph.retire(op)
                if op in network.moved:
                    self._move(op, network.moved[op])
                for tensor in op.outputs:
                    if tensor in self._still_read:
                        new[tensor] = self._fetch(network.view(tensor))
                        graph.redirect(tensor, new[tensor])
            elif op.conv and op.conv.data in new:
                fold_pad(graph, op, new[op.conv.data])

    @cached_property
    def _still_read(self) -> set[Tensor]:
        network = self._network
        unmoved = (op for op in network.movables if op not in network.moved)
        return network.read_as_is | {tensor for op in unmoved for tensor in op.inputs}

    def _fetch(self, view: View) -> Value:
        if view not in self._ready:
            made = View(view.root, self._network.made_in(view.root))
            source = self._as_value(self._ready.get(made, view.root))
            self._ready[view] = self._graph.transpose(source, between(made.order, view.order))
        return self._as_value(self._ready[view])

    def _as_value(self, item: Value | Tensor) -> Value:
        return self._graph.read(item) if isinstance(item, Tensor) else item

    def _move(self, op: Op, order: Order) -> None:
        network, graph, movable = self._network, self._graph, self._network.movables[op]
        changes = movable.changes(order)
        inputs = {at: graph.constant(values) for at, values in changes.inputs.items()}
        inputs |= {at: self._rows_reordered(op.inputs[at], order) for at in movable.rows}
        for at, view in zip(network.followers[op], network.reads(op), strict=True):
            inputs[at] = self._fetch(View(view.root, then(view.order, order)))
        for at in movable.data:
            if at not in inputs and not network.is_indifferent(op.inputs[at]):
                inputs[at] = self._broadcast_operand(op.inputs[at], order)
        operands = [inputs[at] if at in inputs else graph.read(each) for at, each in enumerate(op.inputs)]
        layouts = [network.made_in(tensor) for tensor in op.outputs]
        outputs = [
            Value.like(each).transposed(layout) for each, layout in zip(op.outputs, layouts, strict=True)
        ]
        results = as_bias_add(graph, op, operands) or graph.copy(op, operands, outputs, **changes.options)
        if op.type in types.SHAPES:
            results = [graph.take(results[0], inverse(order))]
        self._ready.update(zip(map(View, op.outputs, layouts), results, strict=True))

    def _rows_reordered(self, tensor: Tensor, order: Order) -> Value:
        values = integers_in(tensor)
        if values is None:
            return self._graph.take(self._graph.read(tensor), order)
        return self._graph.constant(values[list(order)])

    def _broadcast_operand(self, tensor: Tensor, order: Order) -> Value:
        if stored_source(tensor):
            if (tensor, order) not in self._constants:
                self._constants[tensor, order] = self._stored_reordered(tensor, order)
            return self._constants[tensor, order]
        operand = self._graph.read(tensor)
        for _ in range(len(order) - len(self._network.sizes[tensor])):
            shape = (1, *operand.shape) if operand.has_rank else None
            operand = self._graph.emit("expand_dims", [operand, self._graph.integers(0)], shape)
        return self._graph.transpose(operand, order)

    def _stored_reordered(self, tensor: Tensor, order: Order) -> Value:
        if not tensor.read:
            assert tensor.producer is not None
            packed = self._stored_reordered(tensor.producer.inputs[0], order)
            if tensor.producer.operation == "identity":
                return packed
            unpacked = Value.like(tensor).with_shape(packed.shape)
            return self._graph.copy(tensor.producer, [packed], [unpacked])[0]
        stored = tensor.read()
        values = stored.reshape((1,) * (len(order) - stored.ndim) + stored.shape).transpose(order)
        while values.ndim > stored.ndim and len(values) == 1:
            values = values[0]
        return self._graph.constant(values, quantization=tensor.quantization)
