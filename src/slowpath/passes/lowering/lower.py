"""The lowerings, in one list that each delegate steers by its refusals. None changes a value."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto

from slowpath.graph.view import Graph
from slowpath.passes.base import Match, Pass
from slowpath.passes.lowering import arithmetic, gathers, mirror_pad, moves, stored, twins
from slowpath.passes.lowering.sized import (
    axes,
    blocks,
    copies,
    elementwise,
    integers,
    lookups,
    measures,
    products,
    reshapes,
    slices,
)
from slowpath.passes.pattern import Pattern, pattern_pass
from slowpath.passes.xnnpack.refusals import certain_refusal


class Worth(Enum):
    """When a lowering is worth having."""

    ALWAYS = auto()
    ON_A_CPU = auto()  # it is built around what the built-in kernels and XNNPACK's cost
    APART = auto()  # where a refused op costs a trip to another processor, however little it computes
    AT_FIXED_SIZES = auto()  # the same, and the inputs' declared sizes have to be held


def _all(worth: Worth, *patterns: Pattern) -> list[tuple[Worth, Pattern]]:
    return [(worth, each) for each in patterns]


# Of an op's matches in one round, the first counts.
PATTERNS = [
    *_all(Worth.APART, stored.dense_weights, stored.computed_constants, stored.lowest_versions),
    *_all(Worth.AT_FIXED_SIZES, measures.known_from_the_shape, integers.in_int32),
    *(
        (Worth.ON_A_CPU if each is gathers.gather_whole_rows else Worth.ALWAYS, each)
        for each in arithmetic.PATTERNS
    ),
    *_all(Worth.ON_A_CPU, *moves.PATTERNS),
    *_all(
        Worth.AT_FIXED_SIZES,
        *(reshapes.idle_as_reshape, elementwise.whole_numbers_clamped_apart, elementwise.exact_number),
        *(
            elementwise.leak_as_extreme,
            reshapes.plain_reshape,
            reshapes.merged_reshapes,
            blocks.blocks_as_moves,
        ),
        *(slices.plain_slice, slices.parts_as_slices, slices.joined_in_four_dimensions),
        *(slices.update_at_stored_place, copies.transpose, copies.pad, copies.reverse, copies.tile),
        *(
            copies.broadcast_as_tile,
            elementwise.constant_second,
            elementwise.constants_in_float32,
            elementwise.in_four_dimensions,
            elementwise.prelu_as_select,
        ),
        *(elementwise.one_hot_by_comparing, axes.reduction, axes.softmax, axes.position_of_extreme),
        *(axes.plain_running_sum, lookups.gather_by_one_list, lookups.gather_in_batches),
        *(lookups.gather_by_flat_position, products.dense_on_rows, products.product_in_one_batch),
        *(products.groups_on_a_diagonal, products.cropped_apart, axes.largest_of_full_lanes),
        products.channels_repeated,
    ),
    *_all(Worth.APART, mirror_pad.mirror_pad_of_any_size, products.activation_apart, twins.operands_apart),
]


def if_refused(pattern: Pattern) -> Pattern:
    """Its matches count only where XNNPACK refuses an op: by the runtime's word, or else by the table's."""

    def matches(graph: Graph) -> Iterator[Match]:
        for match in pattern(graph):
            yield replace(match, is_refused=any(map(certain_refusal, match.op.parts)))

    return matches


def lower_for_xnnpack(graph: Graph) -> Pass:
    patterns = (each for worth, each in PATTERNS if worth in (Worth.ALWAYS, Worth.ON_A_CPU))
    return pattern_pass("lower-for-xnnpack", graph, *map(if_refused, patterns))
