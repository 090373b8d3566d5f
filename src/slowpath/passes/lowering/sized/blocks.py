"""SpaceToBatchND and BatchToSpaceND as the pads, transposes and crops that define them."""

from __future__ import annotations

from math import prod

from slowpath.graph.mutable import Lowering, MutableGraph, Value
from slowpath.graph.view import Op
from slowpath.passes.lowering.sized.copies import pairs_of
from slowpath.passes.lowering.sized.matching import rank, sized, sizes
from slowpath.passes.lowering.sized.moving import padded, permuted, reshaped, sliced


@sized("space_to_batch_nd", "batch_to_space_nd")
def blocks_as_moves(op: Op) -> Lowering | None:
    x, block, amounts = op.inputs[0], op.inputs[1].integers or [], pairs_of(op.inputs[2].integers or [])
    count = len(block)
    if not count == len(amounts) == rank(x) - 2 or x.quantization != op.output.quantization:
        return None
    (batch, *lengths, channels), shape = sizes(x), sizes(op.output)

    def to_batch(graph: MutableGraph) -> Value:
        y = padded(graph, graph.read(x), [(0, 0), *amounts, (0, 0)])
        split = [each for pair in zip(shape[1:-1], block, strict=True) for each in pair]
        order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
        return reshaped(graph, permuted(graph, reshaped(graph, y, (batch, *split, channels)), order), shape)

    def to_space(graph: MutableGraph) -> Value:
        y = reshaped(graph, graph.read(x), (*block, batch // prod(block), *lengths, channels))
        order = [count, *(axis for at in range(count) for axis in (count + 1 + at, at)), 2 * count + 1]
        full = [length * size for length, size in zip(lengths, block, strict=True)]
        y = reshaped(graph, permuted(graph, y, order), (shape[0], *full, channels))
        return sliced(
            graph, y, {at + 1: range(front, full[at] - back) for at, (front, back) in enumerate(amounts)}
        )

    return to_batch if op.operation == "space_to_batch_nd" else to_space
