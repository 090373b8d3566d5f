"""What TensorFlow can say about a graph without running it, and about a device that is not here."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import device_properties_pb2
from tensorflow.python.framework import kernels
from tensorflow.python.grappler import cluster, tf_optimizer

v1 = tf.compat.v1
CAST_SUFFIX = "AutoMixedPrecision"


def registered_kernels(names: list[str]) -> dict[str, list[Any]]:
    """A kernel with a label is only used by nodes that ask for it."""
    return {
        name: [
            (
                kernel.device_type,
                {each.name: list(each.allowed_values.list.type) for each in kernel.constraint},
            )
            for kernel in kernels.get_registered_kernels_for_op(name).kernel
            if not kernel.label
        ]
        for name in names
    }


def infer_shapes(path: str) -> dict[str, list[int]]:
    """The shapes that follow in full from those of the placeholders, by tensor."""
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(_read(path), name="")
    tensors = [tensor for op in graph.get_operations() for tensor in op.outputs]
    return {each.name: each.shape.as_list() for each in tensors if each.shape.is_fully_defined()}


def mixed_precision(path: str, preserved: list[str], gpu: dict[str, str] | None) -> dict[str, Any]:
    """Run Grappler's pass for a GPU with these properties, or its bfloat16 pass for a CPU.

    Returns the nodes that it converted, and the input of each cast that it added.
    """
    meta_graph = v1.MetaGraphDef(graph_def=_read(path))
    meta_graph.collection_def["train_op"].node_list.value.extend(preserved)
    for node in meta_graph.graph_def.node:
        if node.op == "Placeholder":  # Grappler would fill a tensor of that shape
            node.attr["shape"].shape.Clear()
        if "_output_shapes" in node.attr:
            del node.attr["_output_shapes"]
    before = {node.name: _data_type(node) for node in meta_graph.graph_def.node}

    config = v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.min_graph_nodes, options.fail_on_optimizer_errors = -1, True
    options.optimizers.append("auto_mixed_precision" if gpu else _cpu_pass(options))
    devices = [_device("CPU", {})] + ([_device("GPU", gpu)] if gpu else [])
    nodes = tf_optimizer.OptimizeGraph(config, meta_graph, cluster=cluster.Cluster(devices=devices)).node
    return {
        "converted": [
            node.name for node in nodes if before.get(node.name, _data_type(node)) != _data_type(node)
        ],
        "casts": [node.input[0] for node in nodes if node.name.endswith(CAST_SUFFIX)],
    }


def _cpu_pass(options: Any) -> str:
    for name in ("auto_mixed_precision_onednn_bfloat16", "auto_mixed_precision_mkl"):
        if hasattr(options, name):
            return name
    raise ValueError("this release has no bfloat16 pass")


def _data_type(node: Any) -> int:
    return int(node.attr["T"].type) if "T" in node.attr else 0


def _device(kind: str, environment: dict[str, str]) -> Any:
    return device_properties_pb2.NamedDevice(
        name=f"/job:localhost/replica:0/task:0/device:{kind}:0",
        properties=device_properties_pb2.DeviceProperties(type=kind, environment=environment),
    )


def _read(path: str) -> Any:
    with open(path, "rb") as file:
        return v1.GraphDef.FromString(file.read())
