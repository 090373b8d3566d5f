"""LiteRT's profiler events and delegate partitions, mapped to the file's own ops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import mean, median

from slowpath.graph.view import Graph, Kind, Op
from slowpath.traces.events import Spent

Event = tuple[bool, str, int, int, int]  # inside the delegate, tag, subgraph, node, microseconds

COARSE_MS = 0.005

# XNNPACK names a kernel, not an op, and runs a 1x1 convolution as a matrix product.
HEAVY_KERNELS = {
    "Deconvolution": (Kind.TRANSPOSED_CONV,),
    "Convolution": (Kind.CONV, Kind.DEPTHWISE_CONV),
    "Fully Connected": (Kind.MATMUL, Kind.CONV),
    "Dynamic Fully Connected": (Kind.MATMUL, Kind.CONV),
    "Batch Matrix Multiply": (Kind.MATMUL,),
}
LIGHT_KERNELS = {
    "Average Pooling": "AVERAGE_POOL_2D",
    "Clamp": "RELU",
    "Constant Pad": "PAD",
    "Convert": "QUANTIZE",
    "Copy": "CONCATENATION",
    "Divide": "DIV",
    "HardSwish": "HARD_SWISH",
    "Invalid Unary Op": "LOOKUP_TABLE",  # which it makes of quantized ops on one tensor
    "LeakyReLU": "LEAKY_RELU",
    "Max Pooling": "MAX_POOL_2D",
    "Multiply": "MUL",
    "Sigmoid": "LOGISTIC",
    "Static Reshape": "RESHAPE",
    "Subtract": "SUB",
}
HEAVY_TYPES = {
    "Deconvolution": "TRANSPOSE_CONV",
    "Convolution": "CONV_2D",
    "Fully Connected": "FULLY_CONNECTED",
    "Dynamic Fully Connected": "FULLY_CONNECTED",
    "Batch Matrix Multiply": "BATCH_MATMUL",
}


def kernel_of(tag: str) -> str | None:
    """'Convolution', from a printed type such as 'Convolution (NHWC, F32) GEMM'. None if not XNNPACK's."""
    kernel, bracket, _ = tag.removeprefix("Delegate/").partition(" (")
    return kernel if bracket else None


def builtin_type(tag: str) -> str:
    """The op that one of XNNPACK's kernels most often stands for. Any other type is left as it is."""
    if (kernel := kernel_of(tag)) is None:
        return tag
    return "DEPTHWISE_CONV_2D" if "DWConv" in tag else _usual_type(kernel)


def _usual_type(kernel: str) -> str:
    return HEAVY_TYPES.get(kernel) or LIGHT_KERNELS.get(kernel) or kernel.upper().replace(" ", "_")


def partition_members(graph: Graph, partitions: Sequence[Mapping[str, list[int]]]) -> list[list[Op]]:
    """The ops of each partition of the first subgraph, found by walking back from its outputs."""
    own = [op for op in graph.ops if op.ref[0] == 0]
    producers = {tensor.ref[1]: op for op in own for tensor in op.outputs}
    members = []
    for partition in partitions:
        edge, found = set(partition["inputs"]), set()
        pending = [producers[index] for index in partition["outputs"] if index in producers]
        while pending:
            op = pending.pop()
            if op not in found:
                found.add(op)
                sources = [tensor.ref[1] for tensor in op.inputs if tensor.ref[1] not in edge]
                pending += [producers[index] for index in sources if index in producers]
        members.append(sorted(found, key=lambda op: op.ref))
    return members


def read_events(
    graph: Graph, calls: Sequence[Sequence[Event]], partitions: list[list[Op]]
) -> list[Spent] | None:
    """The median over the calls. None when the heavy kernels do not line up with the heavy ops."""
    samples: dict[str, list[Spent]] = defaultdict(list)
    for events in calls:
        spent = _one_call(graph, events, partitions)
        if spent is None:
            return None
        for each in spent:
            samples[each.name].append(each)
    for rows in samples.values():
        times = [row.ms for row in rows]
        # Events are whole microseconds, and only a mean sees between those.
        rows[0].ms = median(times) if median(times) > COARSE_MS else mean(times)
    return [rows[0] for rows in samples.values()]


def _one_call(graph: Graph, events: Sequence[Event], partitions: list[list[Op]]) -> list[Spent] | None:
    by_ref = {op.ref: op for op in graph.ops}
    rows: dict[str, Spent] = {}

    def add(name: str, kind: str, op: Op | None, microseconds: int, delegated: bool) -> None:
        row = rows.setdefault(name, Spent(name, kind, 0.0, op, 0, "xnnpack" if delegated else "builtin"))
        row.ms += microseconds / 1e3
        row.runs += 1

    heavy: dict[int, list[tuple[str, int]]] = defaultdict(list)
    for delegated, tag, subgraph, node, microseconds in events:
        kernel, op = tag.partition(" (")[0], by_ref.get((subgraph, node))
        if delegated and kernel in HEAVY_KERNELS:
            heavy[subgraph].append((kernel, microseconds))
        elif delegated:
            kind = _usual_type(kernel)
            add(f"XNNPACK {kernel} kernels", kind, None, microseconds, True)
        elif op and op.kind is not Kind.CONTROL:  # a loop's time is that of the ops in it
            add(op.name, op.type, op, microseconds, False)

    order = {op: number for number, members in enumerate(partitions) for op in members}
    if any(op in order and op.name in rows for op in graph.heavy_ops):
        return None  # the profiled run delegated less than the timed one
    for subgraph, kernels in heavy.items():
        ops = [op for op in graph.heavy_ops if op.ref[0] == subgraph and op.name not in rows]
        ops.sort(key=lambda op: order.get(op, len(partitions)))
        if not ops or len(kernels) % len(ops):
            return None
        for index, (kernel, microseconds) in enumerate(kernels):
            op = ops[index % len(ops)]
            if op.kind not in HEAVY_KERNELS[kernel]:
                return None
            add(op.name, op.type, op, microseconds, True)
    return list(rows.values())
