"""A SavedModel's read-only variables into constants, which TensorFlow can fold and oneDNN can prepare."""

from __future__ import annotations

from slowpath.formats.keras.model import KerasModel
from slowpath.formats.model import Model
from slowpath.formats.tensorflow.saved_model import SavedModel
from slowpath.graph.view import HALF_TYPES, Graph, Op, Tensor
from slowpath.measure.verify.outputs import EXACT, PRECISION_CHANGE
from slowpath.passes.base import Pass, by_format, refused
from slowpath.passes.tensorflow.freezing import write_frozen

VARIABLE_READS = ("ReadVariableOp", "VariableV2", "Variable")


def freeze_weights(graph: Graph) -> Pass:
    for_keras = refused("A Keras model keeps its weights in variables: export it as a SavedModel first.")
    # Constants get folded into each other, which in 16 bits moves the rounding.
    is_half = any(op.dtype in HALF_TYPES for op in graph.heavy_ops)
    return Pass(
        "freeze-weights",
        PRECISION_CHANGE if is_half else EXACT,
        by_format({KerasModel: for_keras, SavedModel: write_frozen, Model: lambda *_: None}),
        tuple(op.name for op in with_variable_weights(graph)),
        no_match="The model has no variables that it only reads.",
        caveat="The frozen weights are stored twice, and assigning their variables no longer has an effect.",
    )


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
