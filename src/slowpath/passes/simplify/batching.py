"""The same ops on each slice of a tensor, as an unrolled TimeDistributed has them, run once on all slices."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod

from slowpath.graph.dimensions import LONGEST_VECTOR, Dimensions, dimensions_of, is_whole
from slowpath.graph.moves import axis_of, index_of
from slowpath.graph.mutable import MutableGraph, Value
from slowpath.graph.operations import BATCH_NORMS, BROADCASTING, POOLS, REDUCTIONS, RESIZES, UNARY
from slowpath.graph.view import Graph, Op, Tensor
from slowpath.passes.base import Match

FEWEST_COPIES = 3
# These treat each item of the batch, which is their first input's, on its own.
BY_ITEM = {*UNARY, *POOLS, *RESIZES, "conv_2d", "depthwise_conv_2d", "fully_connected", "bias_add", "prelu"}
Copies = tuple[Tensor, ...]  # one tensor of each copy, in the order of the slices


@dataclass(frozen=True)
class Source:
    """The slices are `whole[index]`, with each position along `axis` in turn."""

    whole: Tensor
    axis: int
    index: tuple[slice, ...]


@dataclass
class Plan:
    """`steps` has each op's inputs before the op. An input is None where all copies share a weight."""

    sources: dict[Copies, Source] = field(default_factory=dict)
    steps: dict[Copies, list[Copies | None]] = field(default_factory=dict)


def batch_the_copies(view: Graph) -> Iterator[Match]:
    for op in view.ops:
        is_stack = op.operation == "pack" and len(op.inputs) >= FEWEST_COPIES and op.inputs[0].shape
        if is_stack and not op.is_guarded and (plan := _plan(op, dimensions_of(view))):
            yield Match(op, [partial(_batched, op, plan, dimensions_of(view))])


def _plan(stack: Op, sizes: Dimensions) -> Plan | None:
    plan, pending = Plan(), [tuple(stack.inputs)]
    while pending:
        if (copies := pending[-1]) in plan.steps or copies in plan.sources:
            pending.pop()
        elif len({(each.dtype, each.shape, each.quantization) for each in copies}) > 1 or not copies[0].shape:
            return None
        elif source := _source(copies):
            if ((source.whole.shape or ())[source.axis] or 0) < len(copies):
                return None
            plan.sources[copies] = source
        elif (operands := _operands(copies)) is None:
            return None
        elif new := [
            each for each in operands if each and each not in plan.steps and each not in plan.sources
        ]:
            pending += new
        else:
            plan.steps[copies] = operands
    inner = {stack, *(each.producer for copies in plan.steps for each in copies)}
    readers = (op for copies in plan.steps for each in copies for op in each.consumers)
    if any(op not in inner and op.operation != "shape" for op in readers):
        return None  # the copies would stay
    batches = {(sizes.of(copies[0]) or ())[:1] for copies in plan.sources}
    is_one_batch = len(batches) == 1 or len({each.whole for each in plan.sources.values()}) == 1
    return (
        plan
        if plan.steps and is_one_batch and stack.output.quantization == stack.inputs[0].quantization
        else None
    )


def _source(copies: Copies) -> Source | None:
    ops = [op for each in copies if (op := each.made_by("unpack", "strided_slice", "gather"))]
    if len(ops) < len(copies) or len({(op.operation, op.inputs[0]) for op in ops}) > 1:
        return None
    first, whole = ops[0], ops[0].inputs[0]
    rank, count = len(whole.shape or ()), len(copies)
    if rank != len(copies[0].shape or ()) + 1 or whole.quantization != copies[0].quantization:
        return None
    if first.operation == "unpack":
        is_in_order = tuple(first.outputs) == copies
        return Source(whole, (axis_of(first) or 0) % rank, (slice(None),) * rank) if is_in_order else None
    indices = [_index(op, rank) for op in ops]
    axis = next((at for at, each in enumerate(indices[0]) if isinstance(each, int)), 0)
    before, after = indices[0][:axis], indices[0][axis + 1 :]
    if any(index != (*before, at, *after) for at, index in enumerate(indices)):
        return None
    rest = [each for each in before + after if isinstance(each, slice) and each.step in (None, 1)]
    rest.insert(axis, slice(0, count))
    return Source(whole, axis, tuple(rest)) if len(rest) == rank else None


def _index(op: Op, rank: int) -> tuple[object, ...]:
    index = index_of(op) if op.operation == "strided_slice" else None
    if op.operation == "gather" and op.inputs[1].shape == () and not op.options.get("batch_dims"):
        axis, position = op.attributes["axis"], op.inputs[1].integers
        index = None if axis is None or not position else (*[slice(None)] * (axis % rank), position[0])
    return (*index, *[slice(None)] * (rank - len(index))) if index else ()


def _operands(copies: Copies) -> list[Copies | None] | None:
    ops = [op for each in copies if (op := each.producer) and op.output is each and not each.is_output]
    if (
        len(set(ops)) < len(copies)
        or any(op.is_guarded for op in ops)
        or not _keeps_items_apart(first := ops[0])
    ):
        return None
    if any(
        (op.type, op.options, len(op.inputs)) != (first.type, first.options, len(first.inputs)) for op in ops
    ):
        return None
    if first.operation == "reshape":
        return [tuple(op.inputs[0] for op in ops)]
    operands: list[Copies | None] = []
    rank, is_symmetric = len(first.output.shape or ()), first.operation in (*BROADCASTING, "concat")
    for position, column in enumerate(zip(*(op.inputs for op in ops), strict=True)):
        shape = column[0].shape
        if len(set(map(_identity, column))) > 1:
            if (position and not is_symmetric) or (is_symmetric and len(shape or ()) != rank):
                return None
            operands.append(column)
        elif (
            shape is None
            or (first.operation == "concat" and shape)
            or (
                (is_symmetric or first.operation == "prelu")
                and len(shape) >= rank
                and not _is_one_item(column[0])
            )
        ):
            return None
        else:
            operands.append(None)
    return operands if any(operands) else None


def _is_one_item(x: Tensor) -> bool:
    return (x.shape or ())[:1] == (1,) and (x.is_constant or _identity(x) is not x)


def _identity(x: Tensor) -> Hashable:
    if read := x.made_by("read_variable_op"):
        return read.inputs[0]
    values = x.values if prod(x.fixed_shape or ()) <= LONGEST_VECTOR else None
    return x.packed if values is None else (x.shape, x.dtype, x.quantization, values.tobytes())


def _keeps_items_apart(op: Op) -> bool:
    name, x, y = op.operation, op.inputs[0].shape if op.inputs else None, op.output.shape or ()
    if name in BROADCASTING:
        return True
    if not x or not y or x[0] != y[0] or any(each.consumers for each in op.outputs[1:]):
        return False
    given = op.inputs[1].integers if len(op.inputs) > 1 else None
    if name == "reshape":
        return None not in x[1:] + y[1:] and prod(filter(None, x[1:])) == prod(filter(None, y[1:]))
    if name in ("fully_connected", "matmul"):
        depth = (op.inputs[1].shape or (0, 0))[op.attributes["contracted_axis"]]
        return len(x) == len(y) > 1 and x[-1] == depth and not op.options.get("transpose_a")
    if name in ("softmax", "log_softmax", "l2_normalization", "bias_add"):
        return len(x) > 1
    if name in REDUCTIONS:
        return bool(given) and all(axis % len(x) for axis in given or ())
    if name in ("transpose", "pad", "mirror_pad"):
        return given is not None and not any(given[: 1 if name == "transpose" else 2])
    if name in ("concat", "expand_dims"):
        return (axis_of(op) or 0) % len(y) > 0
    return name in BY_ITEM or (name in BATCH_NORMS and not op.options.get("is_training", True))


def _batched(stack: Op, plan: Plan, sizes: Dimensions, graph: MutableGraph) -> Value:
    """The slices of one item lie side by side in the new batch, as they mostly do in memory."""
    count = len(stack.inputs)

    def is_certain(x: Tensor) -> bool:
        return all(isinstance(each, int) for each in (sizes.of(x) or (0, None))[1:])

    def with_rest(x: Value, known: Tensor, start: list[int], skipped: int, is_fixed: bool) -> Value:
        rest = (known.shape or ())[1:]
        batch = (known.shape or (None,))[0]
        shape = (batch and batch * count, *rest) if len(start) == 1 else (batch, count, *rest)
        if None not in rest and (is_fixed or is_certain(known)):
            return graph.reshape(x, shape, graph.integers([*start, *filter(None, rest)]))
        tail = graph.window(graph.shape_of(x), {0: (skipped, None, 1)}, (len(rest),))
        return graph.reshape(x, shape, graph.concat([graph.integers(start), tail], 0))

    # Copies that flatten their input work at one size only.
    ops = [copies[0].producer for copies in plan.steps if copies[0].producer]
    flat = (
        op for op in ops if op.operation == "reshape" or (op.is_heavy and len(op.inputs[0].shape or ()) == 2)
    )
    is_fixed = not all(is_certain(op.inputs[0]) for op in flat)
    values: dict[Copies, Value] = {}
    for copies, source in plan.sources.items():
        x = _items_first(graph, source)
        is_held = is_fixed and not is_certain(copies[0])
        if is_held or (sizes.of(source.whole) or ())[source.axis] != count:
            graph.hold_sizes(
                replace(x, origin=None)
                if is_held
                else x.with_shape((None, count, *[None] * (len(x.shape) - 2)))
            )
        values[copies] = with_rest(x, copies[0], [-1], 2, is_fixed)
    for (copies, operands), op in zip(plan.steps.items(), ops, strict=True):
        inputs = [
            values[each] if each else graph.read(x) for each, x in zip(operands, op.inputs, strict=False)
        ]
        batch, *rest = copies[0].shape or ()
        like = Value.like(copies[0]).with_shape((batch and batch * count, *rest))
        if op.operation == "reshape":
            values[copies] = graph.emit(
                "reshape", [*inputs, graph.integers([-1, *filter(None, rest)])], like=like
            )
        else:
            values[copies] = graph.copy(op, inputs, [like])[0]
    y = with_rest(values[tuple(stack.inputs)], stack.inputs[0], [-1, count], 1, is_fixed)
    order = [0, *range(2, len(y.shape))]
    order.insert((axis_of(stack) or 0) % len(y.shape), 1)
    return graph.transpose(y, order)


def _items_first(graph: MutableGraph, source: Source) -> Value:
    """What the slices cover, as (batch, slice, ...). A transpose that they were cut from is skipped."""
    whole, rank = source.whole, len(source.index)
    order = [axis for axis in range(rank) if axis != source.axis]
    order.insert(1, source.axis)
    index, moved = [source.index[axis] for axis in order], whole.made_by("transpose")
    if moved and (before := moved.inputs[1].integers) and moved.inputs[0].quantization == whole.quantization:
        order, whole = [before[axis] % rank for axis in order], moved.inputs[0]
    x = graph.transpose(graph.read(whole), order)
    shape = tuple(size and len(range(size)[item]) for size, item in zip(x.shape, index, strict=True))
    bounds = {axis: (item.start or 0, item.stop, 1) for axis, item in enumerate(index) if not is_whole(item)}
    is_all = shape == x.shape and bounds.keys() == {1} and not graph.capabilities.resizable
    return x if is_all or not bounds else graph.window(x, bounds, shape)
