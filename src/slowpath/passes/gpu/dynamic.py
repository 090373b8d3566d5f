"""Which tensors get their sizes, or even their values, while the runtime prepares the ops."""

from __future__ import annotations

from collections.abc import Container, Iterable

from slowpath.graph.view import Op, Tensor
from slowpath.passes.gpu.operands import is_stored, rank, sizes

# The operands whose values give the sizes of an op's outputs.
_SIZED_BY = {
    (0,): "FILL SPLIT WHERE TRANSPOSE_CONV CONV_3D_TRANSPOSE RANDOM_UNIFORM RANDOM_STANDARD_NORMAL",
    (1,): "ARG_MAX ARG_MIN BROADCAST_TO EXPAND_DIMS MIRROR_PAD ONE_HOT PAD PADV2 RESHAPE RESIZE_BILINEAR "
    "RESIZE_NEAREST_NEIGHBOR RFFT2D IRFFT2D SPARSE_TO_DENSE TILE TOPK_V2 TRANSPOSE DILATE MEAN SUM "
    "REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD",
    (2,): "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND",
    (0, 1): "MULTINOMIAL SEGMENT_SUM",
    (1, 2): "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND SLICE SPLIT_V UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN "
    "UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM",
    (0, 1, 2): "RANGE",
    (1, 2, 3): "STRIDED_SLICE",
}
SIZED_BY = {name: positions for positions, names in _SIZED_BY.items() for name in names.split()}
ALWAYS_DYNAMIC = ("UNIQUE", "EMBEDDING_LOOKUP_SPARSE")
# The kernels that compute as they are prepared: always, or if their operands are known by then.
MEASURES = ("SHAPE", "RANK")
FOLDS = (
    "BROADCAST_ARGS",
    "CONCATENATION",
    "GATHER",
    "MUL",
    "RANGE",
    "REDUCE_PROD",
    "RESHAPE",
    "TILE",
    "STRIDED_SLICE",
)
LONGEST_FOLD = 256  # tensors, to keep the work for one op bounded


def is_prepared(tensor: Tensor) -> bool:
    """Stored, or computed once from sizes and stored values."""
    pending, seen = [tensor], {tensor}
    while pending and len(seen) < LONGEST_FOLD:
        each = pending.pop()
        op = each.producer
        if is_stored(each) or (op and op.type in MEASURES):
            continue
        if op is None or op.type not in FOLDS:
            return False
        pending += [source for source in op.inputs if source not in seen]
        seen.update(op.inputs)
    return not pending


def dynamic_ops(ops: Iterable[Op]) -> list[Op]:
    """Those whose outputs get their sizes only as they run. A loop is named only if no op in it is why."""
    prepared: set[Tensor] = set()
    found = []
    for op in ops:
        prepared.update(filter(is_stored, op.inputs))
        if op.type in MEASURES or (op.type in FOLDS and prepared.issuperset(op.inputs)):
            prepared.update(op.outputs)
        elif op.outputs and _is_dynamic(op, prepared):
            found.append(op)
    return found


def _is_dynamic(op: Op, prepared: Container[Tensor]) -> bool:
    sizing = [each for at, each in enumerate(op.inputs) if at in SIZED_BY.get(op.type, ())]
    match op.type:
        case "SLICE" if rank(op.output) and op.output.fixed_shape:
            return False
        case "SLICE" | "TOPK_V2" if op.inputs and None in (op.inputs[0].shape or ()):
            return True
        case "STRIDED_SLICE" if op.options.get("offset"):
            sizing = sizing[2:]
        case "TRANSPOSE_CONV" | "DILATE":
            return not all(map(is_stored, sizing))
        case "READ_VARIABLE":
            return not rank(op.output)
        case "WHILE" if len(op.calls) == 2:
            return _differ(op.inputs, op.calls[1].outputs)
        case "IF" if len(op.calls) == 2:
            return _differ(op.calls[0].outputs, op.calls[1].outputs)
    return op.type in ALWAYS_DYNAMIC or any(each not in prepared for each in sizing)


def _differ(some: list[Tensor], others: list[Tensor]) -> bool:
    """The sizes that a file stores for dynamic dimensions say nothing."""
    pairs = ((a, b) for a, b in zip(some, others, strict=False) if a.fixed_shape and b.fixed_shape)
    return any(sizes(a) != sizes(b) for a, b in pairs)
