"""A SavedModel's read-only variables into constants, which TensorFlow can fold and oneDNN can prepare."""

from __future__ import annotations

from pathlib import Path

from slowpath.formats.model import GetWorker, Model
from slowpath.formats.tensorflow.freezing import NOTHING_TO_FREEZE, write_frozen
from slowpath.formats.tensorflow.saved_model import SavedModel
from slowpath.graph.view import HALF_TYPES, Graph, Op, Tensor
from slowpath.measure.outputs import EXACT, PRECISION_CHANGE
from slowpath.results.errors import Reason, Refusal
from slowpath.rewrites.rewrite import ModelRewrite

NAME = "freeze-weights"
CAVEAT = "The frozen weights are stored twice, and assigning their variables no longer has an effect."
VARIABLE_READS = ("ReadVariableOp", "VariableV2", "Variable")


def freeze_weights(graph: Graph) -> ModelRewrite:
    def write(model: Model, path: Path, get_worker: GetWorker) -> None:
        if model.keras:
            raise Refusal(
                Reason.FORMAT,
                "A Keras model keeps its weights in variables: export it as a SavedModel first.",
            )
        if not isinstance(model, SavedModel):
            raise Refusal(Reason.UNSUPPORTED, NOTHING_TO_FREEZE)
        write_frozen(model, path, get_worker)

    # Constants get folded into each other, which in 16 bits moves the rounding.
    is_half = any(op.dtype in HALF_TYPES for op in graph.heavy_ops)
    names = tuple(op.name for op in with_variable_weights(graph))
    return ModelRewrite(NAME, PRECISION_CHANGE if is_half else EXACT, write, names)


def with_variable_weights(graph: Graph) -> list[Op]:
    """The convolutions and matrix products that take a variable, or something computed from variables."""
    stored: set[Tensor] = set()  # the same on every call, if nothing writes the variables
    variable: set[Tensor] = set()

    def source(tensor: Tensor) -> Tensor:
        while tensor.producer and tensor.producer.ref is None:  # across the edge of a function
            tensor = tensor.producer.inputs[0]
        return tensor

    found = []
    for op in graph.ops:
        inputs = [source(tensor) for tensor in op.inputs]
        if op.is_heavy and not variable.isdisjoint(inputs):
            found.append(op)
        if op.type in VARIABLE_READS or op.type == "Const" or (inputs and stored.issuperset(inputs)):
            stored.update(op.outputs)
            if op.type in VARIABLE_READS or not variable.isdisjoint(inputs):
                variable.update(op.outputs)
    return found
