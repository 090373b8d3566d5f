"""What the graph does with its inputs."""

from __future__ import annotations

from slowpath.graph.view import Graph, Kind, Op, Tensor, downstream


def index_bound(source: Tensor) -> int | None:
    """The size of the smallest table that `source` indexes, if it indexes one."""

    def keeps_values(op: Op, tensor: Tensor) -> bool:
        return op.kind in (Kind.MOVE, Kind.CAST, Kind.STACK)

    bounds = [
        bound
        for tensor in downstream([source], keeps_values)
        for op in tensor.consumers
        if (bound := _table_size(op, tensor))
    ]
    return min(bounds, default=None)


def _table_size(op: Op, indices: Tensor) -> int | None:
    if op.kind is Kind.ONE_HOT and op.inputs[0] is indices and op.inputs[1].read:
        return int(op.inputs[1].read().flat[0])
    if op.kind is not Kind.GATHER or op.inputs[op.attributes["indices"]] is not indices:
        return None
    table = op.inputs[1 - op.attributes["indices"]].shape
    axis = op.attributes["axis"]
    return table[axis] if table and axis is not None and -len(table) <= axis < len(table) else None


def outputs_fed_by_inputs(graph: Graph) -> set[str]:
    """The outputs whose values, and not just shapes, depend on the inputs."""
    reached = _fed_by_inputs(graph)
    return {name for name, tensor in graph.outputs.items() if tensor in reached}


def multiplies_activations(graph: Graph) -> bool:
    """Whether both sides of a matrix product come from the inputs, as in attention."""
    fed = _fed_by_inputs(graph)
    return any(len(op.inputs) > 1 and fed.issuperset(op.inputs[:2]) for op in graph.of_kind(Kind.MATMUL))


def _fed_by_inputs(graph: Graph) -> set[Tensor]:
    return set(downstream(graph.inputs.values(), lambda op, _: op.kind is not Kind.SHAPE))


def is_classifier(graph: Graph) -> bool:
    """Whether the only output is scores: it comes from a softmax, or from a matrix product and its bias."""
    if len(graph.outputs) != 1:
        return False
    op = next(iter(graph.outputs.values())).producer
    while op and op.inputs and (op.kind in (Kind.MOVE, Kind.CAST) or op.type in ("BiasAdd", "Add", "AddV2")):
        op = op.inputs[0].producer if op.type != "Merge" else None
    return op is not None and (op.kind is Kind.MATMUL or "softmax" in op.type.lower())


def compiled_with_dynamic_shapes(graph: Graph) -> list[Op]:
    """For each function that XLA compiles, an op in it whose shapes follow those of a dynamic input."""
    dynamic = [tensor for tensor in graph.inputs.values() if tensor.fixed_shape is None]
    if graph.network:  # fit() and predict() repeat one batch size
        dynamic = [tensor for tensor in dynamic if None in (tensor.shape or (None, None))[1:]]
    reached = set(downstream(dynamic, lambda op, tensor: True))
    found: dict[str, Op] = {}
    for op in sorted(graph.compiled_ops, key=lambda op: not op.is_heavy):
        if any(tensor in reached and tensor.fixed_shape is None for tensor in op.inputs):
            found.setdefault(op.compiled_in[0], op)
    return list(found.values())
