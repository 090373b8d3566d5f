"""An Einsum as one matrix product between transposes and reshapes, which is what its kernel does inside.

A label is shared and kept (a batch axis), shared and dropped (summed by the product), or one operand's own.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, partial, reduce
from operator import mul

from slowpath.graph.mutable import Lowering, MutableGraph, Value
from slowpath.graph.sizes import reshaped, sizes_of
from slowpath.graph.view import Graph, Op, Shape, Tensor
from slowpath.measure.verify.outputs import tolerance_in
from slowpath.passes.base import Pass
from slowpath.passes.pattern import each_op, pattern_pass
from slowpath.results.errors import Reason, Refusal

Label = str | int  # a letter, or an axis under the ellipsis, counted from the back
Labels = list[Label]
Axis = tuple[Value, int]


def as_matrix_products(ops: Iterable[Op]) -> Pass:
    held = tuple(ops)
    tolerance = tolerance_in(op.dtype for op in held)
    return pattern_pass(
        "einsum-as-matmul", Graph.of(held), each_op(forms), tolerance=tolerance, as_one_group=True
    )


def forms(op: Op) -> list[Lowering]:
    terms, result = op.attributes["terms"]
    if len(op.inputs) != 2:
        raise Refusal(Reason.UNSUPPORTED, "It has one operand, so it is no matrix product.")
    left, right = (_labels(term, tensor) for term, tensor in zip(terms, op.inputs, strict=True))
    spread = max(sum(isinstance(label, int) for label in each) for each in (left, right))
    output = _expanded(result, spread)
    if any(len(set(each)) < len(each) for each in (left, right, output)):
        raise Refusal(
            Reason.UNSUPPORTED,
            "It repeats a label in one term, which takes a diagonal and is no matrix product.",
        )
    return [partial(_lower, op, left, right, output)]


def _labels(term: str, tensor: Tensor) -> Labels:
    if "..." not in term:
        return list(term)
    if tensor.shape is None:
        raise Refusal(
            Reason.DYNAMIC,
            "Its equation has an ellipsis, and the rank of its operand is only known at run time.",
        )
    return _expanded(term, len(tensor.shape) - len(term.replace("...", "")))


def _expanded(term: str, spread: int) -> Labels:
    before, dots, after = term.partition("...")
    return [*before, *range(-spread if dots else 0, 0), *after]


def _lower(op: Op, left: Labels, right: Labels, output: Labels, graph: MutableGraph) -> Value:
    batch = [label for label in output if label in left and label in right]
    inner = [label for label in left if label in right and label not in output]
    rows, columns = (
        [label for label in output if label in own and label not in batch] for own in (left, right)
    )
    x = _arranged(graph, op.inputs[0], left, [*batch, *rows, *inner])
    y = _arranged(graph, op.inputs[1], right, [*batch, *inner, *columns])

    first = len(batch)
    x_axes, y_axes = ([(each, axis) for axis in range(len(each.shape))] for each in (x, y))
    row_axes, column_axes = x_axes[first : first + len(rows)], y_axes[first + len(inner) :]
    x = _regrouped(graph, x, [*_apart(x_axes[:first]), row_axes, x_axes[first + len(rows) :]])
    y = _regrouped(graph, y, [*_apart(y_axes[:first]), y_axes[first : first + len(inner)], column_axes])

    # Batch axes stay apart, since those under an ellipsis broadcast.
    leading = [size if size == other else None for size, other in zip(x.shape[:first], y.shape, strict=False)]
    product = graph.emit("batch_matmul" if batch else "matmul", [x, y], (*leading, x.shape[-2], y.shape[-1]))
    if not len(rows) == len(columns) == 1:
        axes = [*((product, axis) for axis in range(first)), *row_axes, *column_axes]
        product = _regrouped(graph, product, _apart(axes))
    return _transposed(graph, product, [*batch, *rows, *columns], output)


def _arranged(graph: MutableGraph, tensor: Tensor, labels: Labels, wanted: Labels) -> Value:
    """The operand with its axes in the wanted order, summed over those that nothing else has."""
    shape: Shape = (None,) * len(labels) if tensor.shape is None else tensor.shape
    x = graph.read(tensor, shape)
    if lone := [axis for axis, label in enumerate(labels) if label not in wanted]:
        kept = tuple(size for axis, size in enumerate(shape) if axis not in lone)
        x = graph.emit("sum", [x, graph.integers(lone)], kept)
    return _transposed(graph, x, [label for label in labels if label in wanted], wanted)


def _transposed(graph: MutableGraph, x: Value, labels: Labels, wanted: Labels) -> Value:
    return graph.transpose(x, [labels.index(label) for label in wanted])


def _apart(axes: Sequence[Axis]) -> list[list[Axis]]:
    return [[axis] for axis in axes]


def _regrouped(graph: MutableGraph, x: Value, groups: Sequence[Sequence[Axis]]) -> Value:
    """`x` reshaped to one axis for each group, of the product of the group's sizes."""
    if groups == _apart([(x, axis) for axis in range(len(x.shape))]):
        return x
    sizes = cache(partial(sizes_of, graph))
    lengths = [[sizes(value)[axis] for value, axis in group] for group in groups]
    return reshaped(graph, x, [reduce(mul, each) if each else 1 for each in lengths])
