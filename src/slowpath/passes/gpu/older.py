"""What the older GPU delegate, on OpenCL or OpenGL, refuses beyond that. These are read from its source."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from slowpath.graph.view import Graph, Op, Tensor
from slowpath.passes.gpu.limits import ALL_STORED, BINARY, COMPARISONS
from slowpath.passes.gpu.operands import MISFITS, bhwc, is_stored, operands, rank, sizes, unpacks_float16
from slowpath.passes.gpu.partitions import by_subgraph, largest, partitions
from slowpath.passes.gpu.refusals import refusals
from slowpath.passes.gpu.table import HIGHEST_RANK, USUAL_TYPES, row_of

BOTH = ("OpenCL", "OpenGL")
ONE_BATCH = "it needs one batch size throughout"
FLOATS = ("float32", "float16")
SELECTS = ("SELECT", "SELECT_V2")
CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
# Beyond the usual types.
READS = {"CAST": ("bool", "int32"), "GATHER": ("int32",), "ONE_HOT": ("int32",)}
READS |= dict.fromkeys((*SELECTS, "LOGICAL_AND"), ("bool",))
WRITES = {"CAST": ("bool", "int32"), **dict.fromkeys((*COMPARISONS, "LOGICAL_AND"), ("bool",))}


@dataclass(frozen=True)
class Limit:
    """`apis` are OpenCL, OpenGL or both. With `fails_whole`, no op at all runs on the GPU."""

    apis: tuple[str, ...]
    ops: tuple[Op, ...]
    reason: str
    fails_whole: bool = False


def older_limits(graph: Graph) -> list[Limit]:
    """Those that fail the whole file come first. Only an op that lands on the GPU can do that."""
    refused = {op for op in refusals(graph.ops) if not _passes_anyway(op)}
    candidates = (op for op in graph.ops if op not in refused and not _holds_weights(op))
    left = {op: reason for op in candidates if (reason := _first(_left_on_cpu, op))}
    refused.update(left)
    found = defaultdict[tuple[tuple[str, ...], str, bool], list[Op]](list)
    for ops in by_subgraph(graph.ops).values():
        taken = [op for op in largest(partitions(ops, refused)) if not _holds_weights(op)]
        for op in taken:
            for apis, check in ((BOTH, _fails), (BOTH[:1], _fails_on_opencl), (BOTH[1:], _fails_on_opengl)):
                if reason := _first(check, op):
                    found[apis, reason, True].append(op)
        found[BOTH[1:], ONE_BATCH, True] += _other_batches(taken)
    for op, reason in left.items():
        found[BOTH, reason, False].append(op)
    return [Limit(apis, tuple(ops), why, fails) for (apis, why, fails), ops in found.items() if ops]


def _first(check: Callable[[Op], Iterator[str]], op: Op) -> str | None:
    with suppress(*MISFITS):
        return next(check(op), None)
    return None


def _passes_anyway(op: Op) -> bool:
    """The older delegate checks only the types and ranks of a BATCH_MATMUL."""
    fits = all(rank(each) <= HIGHEST_RANK and each.dtype in USUAL_TYPES for each in (*op.inputs, *op.outputs))
    return (op.type == "BATCH_MATMUL" and fits) or _is_sparse_weight(op)


def _is_sparse_weight(op: Op) -> bool:
    """The older delegate reads these, which the accelerator does not."""
    sources = [op, *(each.producer for each in op.inputs if op.type == "DEQUANTIZE")]
    return any(each and each.type == "DENSIFY" for each in sources)


def _holds_weights(op: Op) -> bool:
    return unpacks_float16(op) or _is_sparse_weight(op)


def _is_weight(tensor: Tensor) -> bool:
    return is_stored(tensor) or bool(tensor.producer and _holds_weights(tensor.producer))


def _computed(op: Op) -> list[Tensor]:
    return [each for each in (*op.inputs, *op.outputs) if not _is_weight(each)]


def _left_on_cpu(op: Op) -> Iterator[str]:
    row = row_of(op)
    if row is None or not row.older_apis:
        yield "it has no kernel for the op"
        return
    if op.version > row.older_version:
        yield "it lacks that version of the op"
    for tensors, more in ((op.inputs, READS), (op.outputs, WRITES)):
        types = (*USUAL_TYPES, *more.get(op.type, ()))
        odd = (each.dtype for each in tensors if each.dtype not in types and not _is_weight(each))
        yield from (f"it does not take the op in {dtype}" for dtype in odd)
    if op.type in (*BINARY, "PAD", "PADV2", "MIRROR_PAD") and all(map(is_stored, operands(op))):
        yield ALL_STORED
    if op.type in COMPARISONS and not _only_becomes_float(op.output):
        yield "it takes a comparison only right before one CAST or SELECT to floats"
    yield from _by_options(op)


def _only_becomes_float(tensor: Tensor) -> bool:
    readers = set(tensor.consumers)
    return len(readers) == 1 and all(op.type in ("CAST", *SELECTS) and op.dtype in FLOATS for op in readers)


def _by_options(op: Op) -> Iterator[str]:
    inputs = operands(op)
    first, *others = inputs
    match op.type:
        case "ADD" | "MUL" if not _broadcasts(*sorted(map(sizes, inputs), key=len)):
            yield "it broadcasts between few ranks"
        case "SLICE" | "STRIDED_SLICE" if rank(first) < 3:
            yield "it slices only tensors of 3 or 4 dimensions"
        case "SELECT" | "SELECT_V2" if any(rank(each) == 2 and not is_stored(each) for each in others):
            yield "it does not select from computed matrices"
        case "ONE_HOT" if set(sizes(first)[rank(first) > 3 : -1]) - {1}:
            yield "it takes ONE_HOT only for a row of indices"
        case "CAST" if first.dtype == "bool" and op.dtype in FLOATS:
            if not (first.producer and len(first.consumers) == len(op.output.consumers) == 1):
                yield "it casts booleans only between one writer and one reader"
        case "CAST" if not (first.dtype in FLOATS and op.dtype == "bool"):
            if not {first.dtype, op.dtype} <= {"float32", "int32"}:
                yield "it casts only between float32 and int32 or bool"


def _broadcasts(short: tuple[int, ...], long: tuple[int, ...]) -> bool:
    if len(short) in (0, 1, len(long)):
        return True
    if len(long) < 4:
        return False
    return long[0] == 1 if len(short) == 3 else short == (long[0], long[3]) or (long[0], *short) == (1, 1, 1)


def _fails(op: Op) -> Iterator[str]:
    """The checks pass these, and then the graph cannot be built."""
    if any(not rank(each) for each in _computed(op)):
        yield "it has no layout for a computed scalar"
    if op.type == "BATCH_MATMUL":
        left, right = operands(op)
        if is_stored(left):
            yield "it takes no BATCH_MATMUL with a constant left side"
        if is_stored(right) and rank(right) != 2:
            yield "it takes a constant in a BATCH_MATMUL only as a matrix"
    if op.type == "CONV_2D" and _is_grouped(op) and not _is_weight(op.inputs[1]):
        yield "it takes no grouped convolution with computed weights"


def _is_grouped(op: Op) -> bool:
    return sizes(op.inputs[0])[3] != sizes(op.inputs[1])[3]


def _lacks_kernel(op: Op, api: str) -> Iterator[str]:
    if (row := row_of(op)) and api not in row.older_apis:
        yield "it accepts ops that it has no shader for"


def _fails_on_opencl(op: Op) -> Iterator[str]:
    return _lacks_kernel(op, "OpenCL")


def _fails_on_opengl(op: Op) -> Iterator[str]:
    becomes_convolution = op.type == "BATCH_MATMUL" and is_stored(operands(op)[1])
    becomes_reshape = op.type in ("SPLIT", "SPLIT_V", "UNPACK") and len(op.outputs) == 1
    if not (becomes_convolution or becomes_reshape):
        yield from _lacks_kernel(op, "OpenGL")
    before, after = bhwc(op.inputs[0]), bhwc(op.output)
    if op.type in (*CONVOLUTIONS, "FULLY_CONNECTED") and not _is_weight(op.inputs[1]):
        yield "it needs weights as constants"
    if op.type == "CONV_2D" and _is_grouped(op) and (sizes(op.inputs[1])[3], after[3]) != (1, before[3]):
        yield "it takes no grouped convolution"  # but for one that is depthwise
    if op.type == "ADD" and not any(map(_is_weight, op.inputs)):
        first, second = map(bhwc, op.inputs)
        if first != second and second[1:] != (1, 1, first[3]):
            yield "it broadcasts a computed tensor in an ADD only as the second, over height and width"
    if op.type == "MEAN":
        axes = {axis % rank(op.inputs[0]) for axis in op.inputs[1].integers or ()}
        if rank(op.inputs[0]) != 4 or axes != {1, 2}:
            yield "it takes a MEAN only over height and width"
    if op.type.startswith("RESIZE") and (after[1] < before[1] or after[2] < before[2]):
        yield "it resizes only upwards"


def _other_batches(ops: list[Op]) -> list[Op]:
    """Those with a tensor whose first size is not that of the first tensor."""
    batches = [(op, bhwc(each)[0]) for op in ops for each in _computed(op)]
    return list(dict.fromkeys(op for op, batch in batches if batch != batches[0][1]))
