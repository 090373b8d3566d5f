"""The TensorFlow ops that only check or show values, and the ops that do nothing but feed them."""

from __future__ import annotations

from slowpath.graph.view import Graph, Kind, Op

# These hand on their first input.
PASS_THROUGH = {
    *("CheckNumerics", "CheckNumericsV2", "Print"),
    *("DebugIdentity", "DebugIdentityV2", "DebugIdentityV3", "DebugGradientIdentity"),
}
SINKS = {"Assert", "PrintV2"}
SUMMARIES = {"DebugNumericSummary", "DebugNumericSummaryV2", "DebugNanCount"}
DEBUG_TYPES = PASS_THROUGH | SINKS | SUMMARIES
GUARD = "AssertGuard"  # what TensorFlow calls the conditional around an Assert with tensors to show
GUARD_TYPES = {"If", "StatelessIf", "Switch", "Merge", "Identity"}
# Ops with no effect but their result, as far as conditions and messages are made of them.
PURE = {
    *("Const", "Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "Transpose", "Slice", "StridedSlice"),
    *("Pack", "Unpack", "ConcatV2", "Tile", "Fill", "Range", "ZerosLike", "OnesLike", "BroadcastTo"),
    *("Shape", "ShapeN", "Size", "Rank", "Where", "Select", "SelectV2", "GatherV2", "GatherNd", "TopKV2"),
    *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "ApproximateEqual"),
    *("IsFinite", "IsNan", "IsInf", "LogicalAnd", "LogicalOr", "LogicalNot", "All", "Any"),
    *("Min", "Max", "Sum", "Mean", "Prod", "ArgMax", "ArgMin", "Minimum", "Maximum", "MatMul"),
    *("Add", "AddV2", "AddN", "Sub", "Mul", "RealDiv", "FloorDiv", "FloorMod", "Pow", "SquaredDifference"),
    *("Abs", "Neg", "Sign", "Square", "Sqrt", "Rsqrt", "Exp", "Log", "Floor", "Ceil", "Round"),
    *("StringFormat", "StringJoin", "AsString", "StopGradient", "DenseToDenseSetOperation"),
}


def is_guard(name: str, op_type: str) -> bool:
    return GUARD in name and op_type in GUARD_TYPES


def debug_ops(graph: Graph) -> list[Op]:
    """XLA compiles them away, and a summary whose result is used is part of the model."""
    outputs = set(graph.outputs.values())

    def is_used(op: Op) -> bool:
        readers = [reader for tensor in op.outputs for reader in tensor.consumers]
        return not outputs.isdisjoint(op.outputs) or any(each.type not in DEBUG_TYPES for each in readers)

    found = [op for op in graph.ops if op.type in DEBUG_TYPES and not op.compiled_in]
    return [op for op in found if op.type not in SUMMARIES or not is_used(op)]


def feeders(graph: Graph, debugging: list[Op]) -> list[Op]:
    """The ops whose results go nowhere but into `debugging`."""
    outputs = set(graph.outputs.values())
    idle = {op for op in graph.ops if is_guard(op.name, op.type)}
    idle.update(op for op in debugging if op.type not in PASS_THROUGH)
    pending = [tensor for op in idle for tensor in op.inputs]
    pending += [tensor for op in debugging if op.type in PASS_THROUGH for tensor in op.inputs[1:]]
    readers_left: dict[Op, int] = {}

    def is_pure(op: Op) -> bool:
        return (op.type in PURE or op.ref is None) and outputs.isdisjoint(op.outputs)

    while pending:
        tensor = pending.pop()
        if (op := tensor.producer) is None or op in idle or not is_pure(op):
            continue
        if op not in readers_left:
            readers_left[op] = sum(len(each.consumers) for each in op.outputs)
        readers_left[op] -= 1
        if not readers_left[op]:
            idle.add(op)
            pending += op.inputs
    return [
        op for op in graph.ops if op in idle and op.type not in DEBUG_TYPES and op.kind is not Kind.CONSTANT
    ]
