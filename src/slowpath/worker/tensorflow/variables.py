"""The values that a SavedModel's variables have once it is loaded."""

from __future__ import annotations

import os

import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import SavedModelLoader


def write_values(path: str, tags: list[str], names: list[str], folder: str) -> list[list[int] | None]:
    """Write each variable's bytes to a file named by its index. Returns the shapes, None for one not saved.

    The model's own restore op is run, as it alone knows which entry of the checkpoint a node gets.
    """
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    shapes: list[list[int] | None] = [None] * len(names)
    with tf.Graph().as_default() as graph, tf.compat.v1.Session(config=config) as session:
        loader = SavedModelLoader(path)
        saver, _ = loader.load_graph(graph, tags, clear_devices=True)
        loader.restore_variables(session, saver)
        checks, reads = [], []
        for node in map(graph.get_operation_by_name, names):
            [variable] = node.outputs
            if variable.dtype == tf.resource:
                checks.append(tf.raw_ops.VarIsInitializedOp(resource=variable))
                reads.append(tf.raw_ops.ReadVariableOp(resource=variable, dtype=node.get_attr("dtype")))
            else:
                checks.append(tf.raw_ops.IsVariableInitialized(ref=variable))
                reads.append(variable)
        wanted = {index: reads[index] for index, is_set in enumerate(session.run(checks)) if is_set}
        for index, value in session.run(wanted).items():
            with open(os.path.join(folder, str(index)), "wb") as file:
                file.write(np.asarray(value).tobytes())
            shapes[index] = list(np.shape(value))
    return shapes
