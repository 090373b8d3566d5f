"""A signature into XLA, which runs loops and chains of small ops without TensorFlow's executor."""

from __future__ import annotations

from pathlib import Path

from slowpath.formats.keras.model import KerasModel
from slowpath.formats.model import GetWorker, Model
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.graph.view import Graph
from slowpath.measure.outputs import tolerance_in
from slowpath.results.errors import Reason, Refusal
from slowpath.results.wording import listed
from slowpath.rewrites.rewrite import ModelRewrite

IN_SOURCE = "Pass jit_compile=True."
# XLA drops the checks and draws other random numbers, and no comparison of outputs need show either.
CHANGED_BY_XLA = ("Assert", "CheckNumerics", "Print", "Random", "StatelessRandom", "Multinomial", "Truncated")


def compile_signature(graph: Graph) -> ModelRewrite:
    def write(model: Model, path: Path, get_worker: GetWorker) -> None:
        if isinstance(model, KerasModel):
            raise Refusal(
                Reason.FORMAT, f"For a Keras model that is a setting of the code that calls it. {IN_SOURCE}"
            )
        if changed := sorted({op.type for op in graph.ops if op.type.startswith(CHANGED_BY_XLA)}):
            raise Refusal(Reason.CHANGES_BEHAVIOUR, f"XLA would drop or change its {listed(changed)}.")
        if any(tensor.dtype == "string" for op in graph.ops for tensor in op.outputs):
            raise Refusal(Reason.UNSUPPORTED, "XLA cannot compile ops on strings.")
        if not isinstance(model, TensorFlowModel) or not (function := model.signature_function(graph)):
            raise Refusal(
                Reason.FORMAT, "Only the signature of a TensorFlow 2 SavedModel can be marked for XLA."
            )
        model.write_with_xla(function, path)

    is_free = any(tensor.fixed_shape is None for tensor in graph.inputs.values())
    return ModelRewrite(
        "compile-with-xla",
        tolerance_in(op.dtype for op in graph.ops),
        write,
        gives_up="it is compiled again for each new input shape" if is_free else None,
        to_time=lambda model: model.used(jit_compile=True) if isinstance(model, KerasModel) else None,
    )
