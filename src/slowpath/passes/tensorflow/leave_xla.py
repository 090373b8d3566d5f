"""Compiled functions back into TensorFlow's own kernels."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from slowpath.formats.keras.model import Edit, KerasModel
from slowpath.formats.model import GetWorker, Model
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.formats.tensorflow.nodes import MUST_COMPILE, must_compile
from slowpath.graph.view import Op
from slowpath.measure.verify.outputs import tolerance_in
from slowpath.passes.base import Pass, by_format, graph_writer


def leave_xla(ops: Iterable[Op], name: str = "leave-xla") -> Pass:
    """For the compiled functions that hold `ops`."""
    held = list(ops)
    functions = {function for op in held for function in op.compiled_in}

    def write_keras(model: KerasModel, path: Path, get_worker: GetWorker) -> Model:
        return model.edited(Edit(model.config, jit_compile=False), path, get_worker)

    write_graph = graph_writer(lambda _, graph_def, objects: unmark_functions(graph_def, objects, functions))
    return Pass(
        name,
        # XLA keeps 16-bit intermediate values in float32, so there the rounding changes.
        tolerance_in(op.dtype for op in held),
        by_format({KerasModel: write_keras, TensorFlowModel: write_graph if functions else lambda *_: None}),
        no_match="No function in it is compiled with XLA.",
        in_source="Pass jit_compile=False.",
        to_time=lambda model: model.called_with_xla(False),
    )


def unmark_functions(graph_def: Any, object_graph: Any, functions: Collection[str]) -> None:
    """The mark stands on the function, on each call of it, and on the object that Python restores."""
    for owner in [graph_def, *graph_def.library.function]:
        is_function = owner is not graph_def
        if is_function and owner.signature.name in functions:
            _unmark(owner.attr)
        for node in owner.node_def if is_function else owner.node:
            if node.op in functions or ("f" in node.attr and node.attr["f"].func.name in functions):
                _unmark(node.attr)
    for node in object_graph.nodes if object_graph else []:
        if set(node.function.concrete_functions) & set(functions):
            node.function.function_spec.ClearField("jit_compile")
        if node.bare_concrete_function.concrete_function_name in functions:
            node.bare_concrete_function.function_spec.ClearField("jit_compile")


def _unmark(attributes: Any) -> None:
    if must_compile(attributes):
        for name in {MUST_COMPILE, "_noinline"} & set(attributes):  # the second only protects the first
            del attributes[name]
