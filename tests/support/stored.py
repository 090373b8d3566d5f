"""Tiny files of every format, written without TensorFlow or Keras. They can be read, and not all run."""

import json
import zipfile

import h5py
import numpy as np

from slowpath.formats.tensorflow.nodes import FLOAT, new_node, set_constant, set_shape
from slowpath.formats.tensorflow.proto_files import write_proto
from slowpath.formats.tensorflow.protos import message
from support.litert import upsampler


def add_function(graph, name, callees):
    """It passes its argument through a call of each callee in turn."""
    function, edge = graph.library.function.add(), "x"
    function.signature.name = name
    function.signature.input_arg.add(name="x", type=FLOAT)
    function.signature.output_arg.add(name="y", type=FLOAT)
    for index, callee in enumerate(callees):
        edge = f"{add_call(function.node_def, f'call_{index}', callee, edge).name}:output:0"
    function.ret["y"] = edge


def add_call(nodes, name, callee, edge):
    node = new_node(nodes, name, "PartitionedCall", [edge])
    node.attr["f"].func.name = callee
    for key in ("Tin", "Tout"):
        node.attr[key].list.type.append(FLOAT)
    return node


def graph_def():
    """A convolution, then a call of the function `f0`, which the caller adds."""
    graph = message("GraphDef")()
    set_constant(graph.node.add(name="w", op="Const"), np.ones((3, 3, 2, 2), np.float32))
    set_shape(new_node(graph.node, "x", "Placeholder", [], dtype=FLOAT).attr["shape"].shape, (1, 8, 8, 2))
    conv = new_node(graph.node, "conv", "Conv2D", ["x", "w"], T=FLOAT)
    conv.attr["strides"].list.i.extend([1, 1, 1, 1])
    conv.attr["padding"].s = b"SAME"
    add_call(graph.node, "y", "f0", "conv")
    return graph


def frozen(path, as_text=False):
    graph = graph_def()
    add_function(graph, "f0", [])
    write_proto(graph, path, as_text)
    return path


def saved_model(folder, name="saved_model.pb", has_signature=True):
    proto = message("SavedModel")()
    meta_graph = proto.meta_graphs.add(graph_def=graph_def(), meta_info_def={"tags": ["serve"]})
    add_function(meta_graph.graph_def, "f0", [])
    if has_signature:
        signature = meta_graph.signature_def["serving_default"]
        for info, edge in (signature.inputs["x"], "x:0"), (signature.outputs["y"], "y:0"):
            info.name, info.dtype = edge, FLOAT
            set_shape(info.tensor_shape, (1, 8, 8, 2))
    objects = meta_graph.object_graph_def
    objects.nodes.add().children.add(node_id=1, local_name="__call__")
    objects.nodes.add().function.concrete_functions.append("f0")
    saved = objects.concrete_functions["f0"]
    saved.canonicalized_input_signature.tuple_value.values.add().tensor_spec_value.dtype = FLOAT
    saved.output_signature.tensor_spec_value.dtype = FLOAT
    (folder / "variables").mkdir(parents=True)
    write_proto(proto, folder / name, name.lower().endswith("txt"))
    return folder


def keras_config(depth=1):
    layers = [
        {"class_name": "InputLayer", "config": {"name": "x", "batch_shape": [None, 8, 8, 4]}},
        {
            "class_name": "Conv2D",
            "config": {"name": "conv", "filters": 4, "groups": 4, "dtype": "mixed_float16"},
        },
    ]
    for _ in range(depth):
        layers = [{"class_name": "Sequential", "config": {"name": "model", "layers": layers}}]
    return json.dumps(layers[0])


def keras_archive(path, config=None, weights="model.weights.h5"):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("config.json"), config or keras_config())
        archive.writestr(zipfile.ZipInfo("metadata.json"), '{"keras_version": "3.3.0"}')
        archive.writestr(zipfile.ZipInfo(weights), b"")
    return path


def hdf5(path):
    with h5py.File(path, "w") as file:
        file.attrs.update(keras_version="2.15.0", model_config=keras_config())
    return path


def tflite(path):
    return upsampler(path, shape=(1, 8, 1, 2), kernel=(1, 3, 1, 2))
