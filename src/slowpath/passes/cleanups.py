"""Exact rewrites each of which may gain only a little."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from slowpath.graph.view import Graph
from slowpath.passes.base import Pass
from slowpath.passes.conv import conv_products, lanes
from slowpath.passes.fusion import activations, moments, products, projections
from slowpath.passes.pattern import Pattern, pattern_pass

WINOGRAD, READ_ONCE = "winograd-convolutions", "weights-read-once"
# Their products have no kernel for int8 weights, and a Winograd tile magnifies int8's rounding.
UNFIT_TO_QUANTIZE = frozenset({WINOGRAD, READ_ONCE})

CLEANUPS: dict[str, list[Pattern]] = {
    "unflattened-dense": [projections.dense_without_flattening],
    "leaner-products": [
        products.drop_idle_reshape,
        products.scale_into_weights,
        products.swap_transposed_product,
    ],
    "projected-embeddings": [products.project_the_table],
    "leaner-normalization": [moments.drop_mean_correction, moments.square_the_centred],
    "one-op-activations": [activations.as_one_activation],
}
# These work in any format, but they choose by what XNNPACK's kernels cost.
FOR_PACKED_FILTERS: dict[str, list[Pattern]] = {
    "filled-lanes": [lanes.fill_the_lanes],
    WINOGRAD: [conv_products.with_fewer_multiplications],
    READ_ONCE: [conv_products.with_weights_read_once],
}


def cleanups(graph: Graph) -> list[Pass]:
    """Those that match, in the order to try them. A Keras model holds layers, and no ops to edit."""
    table = CLEANUPS | (FOR_PACKED_FILTERS if graph.capabilities.packs_filters else {})
    if not any(op.operation == "batch_matmul" for op in graph.ops):
        del table["leaner-products"]  # it would only drop idle reshapes, which gains too little for a race
    passes = (pattern_pass(name, graph, *patterns, everywhere=True) for name, patterns in table.items())
    return [] if graph.network else [each for each in passes if each.ops]


def steps_of(table: Mapping[str, list[Pattern]]) -> tuple[Callable[[Graph], Pass], ...]:
    def step(name: str, graph: Graph) -> Pass:
        return pattern_pass(name, graph, *table[name], everywhere=True)

    return tuple(partial(step, name) for name in table)
