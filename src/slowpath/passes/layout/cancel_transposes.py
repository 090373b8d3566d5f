"""Transposes pushed through the ops that work on any layout, until they meet and cancel."""

from __future__ import annotations

from collections.abc import Iterable

from slowpath.formats.model import Model
from slowpath.formats.recognise import read_model
from slowpath.graph.layout.plan import Plan, plan_layouts
from slowpath.graph.mutable import MutableGraph
from slowpath.measure.verify.outputs import EXACT
from slowpath.passes.base import Pass, PassContext, PassResult
from slowpath.passes.layout.apply import Relayout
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
