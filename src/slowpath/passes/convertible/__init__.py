"""Exact repairs to a TensorFlow graph, for what a converter would refuse or get wrong."""

from __future__ import annotations

from collections.abc import Sequence

from slowpath.formats.model import Model
from slowpath.formats.recognise import read_model
from slowpath.graph.mutable import Lowering
from slowpath.graph.view import Graph, Op
from slowpath.passes.base import PassContext
from slowpath.passes.convertible import accuracy, erf, missing_ops, slices, tensor_lists
from slowpath.passes.pattern import Pattern

# Patterns that are written together. Of two that match one op, the later counts.
Round = Sequence[Pattern]

LITERT_OPS: Round = (*accuracy.PATTERNS, *missing_ops.PATTERNS, slices.new_axes, erf.outside_gelu, erf.gelus)
# The lists go first, as they may copy ops of a loop's body that need a repair themselves.
FOR_LITERT: Sequence[Round] = ((tensor_lists.with_element_shape, tensor_lists.with_stacked_shape), LITERT_OPS)
WITHOUT_GELU: Sequence[Round] = ((erf.anywhere,),)
FOR_ONNX: Sequence[Round] = ((erf.erfc_outside_gelu, erf.gelus),)


def lowerings_in(view: Graph, patterns: Round = LITERT_OPS) -> dict[Op, Lowering]:
    return {match.op: match.lowerings[0] for each in patterns for match in each(view)}


def repaired(
    model: Model, signature: str, context: PassContext, rounds: Sequence[Round] = FOR_LITERT
) -> Model:
    """A SavedModel or a frozen graph for a converter: a scratch copy, or itself if it needs nothing."""
    for patterns in rounds:
        if lowerings := lowerings_in(model.graph(signature), patterns):
            path = context.path_for(model)
            model.write_replaced(lowerings, path)
            model = read_model(path)
    return model
