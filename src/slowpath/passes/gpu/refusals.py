"""Why LiteRT's GPU accelerator refuses an op, as released: its published source lags behind."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain

from slowpath.graph.view import Op
from slowpath.passes.gpu.dynamic import is_prepared
from slowpath.passes.gpu.limits import LIMITS
from slowpath.passes.gpu.operands import MISFITS, is_stored, operands, rank, unpacks_float16
from slowpath.passes.gpu.table import HIGHEST_RANK, USUAL_TYPES, Row, row_of

NO_KERNEL = "the delegate has no kernel for this op"
INDICES_FIRST = ("ONE_HOT", "EMBEDDING_LOOKUP")
NEVER_READ = ("TILE", "SPLIT_V")  # the sizes of the outputs say the same as these operands


def refusal(op: Op) -> str | None:
    """From the file alone. None if the accelerator takes the op."""
    if unpacks_float16(op):
        return None
    if (row := row_of(op)) is None:
        return NO_KERNEL
    limits = LIMITS[op.type](op) if op.type in LIMITS else ()
    try:
        reasons = chain(
            _by_rank(op, row), _by_operands(op, row), limits, _by_type(op, row), _by_version(op, row)
        )
        return next(reasons, None)
    except MISFITS:
        return "its operands do not fit the op"


def refusals(ops: Iterable[Op]) -> dict[Op, str]:
    return {op: reason for op in ops if (reason := refusal(op))}


def _by_rank(op: Op, row: Row) -> Iterator[str]:
    if (most := max(map(rank, (*op.inputs, op.output)))) > HIGHEST_RANK:
        yield f"it has {most} dimensions, and the delegate takes {HIGHEST_RANK}"
    if rank(op.inputs[0]) not in row.ranks:
        yield f"it has fewer than {row.ranks[0]} dimensions" if rank(op.inputs[0]) else "it works on a scalar"


def _by_operands(op: Op, row: Row) -> Iterator[str]:
    for at, tensor in enumerate(operands(op)):
        if at in row.stored and not is_stored(tensor):
            yield f"the delegate needs its {row.stored_are} as a constant"
        if at in row.stored and tensor.dtype == "int64" and op.type not in NEVER_READ:
            yield f"the delegate needs its {row.stored_are} in int32"
        if at in row.fed and is_stored(tensor):
            yield "its left side is a constant" if op.type == "BATCH_MATMUL" else "its input is a constant"


def _by_type(op: Op, row: Row) -> Iterator[str]:
    """Only tensors that are written in every call count. Any op may read booleans."""
    inputs = [each for each in op.inputs if each.dtype != "bool"]
    outputs = op.outputs[:1] if op.type == "TOPK_V2" else op.outputs
    for tensor in (*inputs[op.type in INDICES_FIRST and op.inputs[0].dtype == "int32" :], *outputs):
        if tensor.dtype not in USUAL_TYPES and tensor.dtype not in row.types and not is_prepared(tensor):
            yield f"it is in {tensor.dtype}"


def _by_version(op: Op, row: Row) -> Iterator[str]:
    if op.activation == "SIGN_BIT" or (op.activation and op.type == "TRANSPOSE_CONV" and op.version > 3):
        yield f"its fused activation is {op.activation}"
    if op.version > row.version:
        yield f"it is version {op.version} of the op, and the delegate takes up to {row.version}"
