"""The memory that casting a large float16 model takes."""

import contextlib
import json
import subprocess
import sys
import time
from functools import reduce

import numpy as np
import psutil
from harness import HERE, SLOWPATH, row, table

from slowpath.formats.tensorflow.nodes import FLOAT, HALF, new_node, set_constant, set_shape
from slowpath.formats.tensorflow.protos import message

WIDTH, MB = 4096, 2**20
LAYER_MB = WIDTH * WIDTH * 2 // MB


def kernels(megabytes):
    kernel = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5
    kernel = kernel.astype(np.float16)
    return (np.roll(kernel, layer, 0) for layer in range(megabytes // LAYER_MB))


def with_variables(path, megabytes):
    import tensorflow as tf

    module = tf.Module()
    module.weights = list(map(tf.Variable, kernels(megabytes)))

    def serve(x):
        return tf.cast(reduce(tf.matmul, module.weights, tf.cast(x, "float16")), "float32")

    tf.saved_model.save(module, path, tf.function(serve, [tf.TensorSpec((1, WIDTH))], autograph=False))


def with_constants(path, megabytes):
    """Messages written one after another parse as one, so the graph is never whole in memory."""
    with open(path, "wb") as file:
        graph, last = message("GraphDef")(), "half"
        set_shape(new_node(graph.node, "x", "Placeholder", [], dtype=FLOAT).attr["shape"].shape, (1, WIDTH))
        new_node(graph.node, last, "Cast", ["x"], SrcT=FLOAT, DstT=HALF)
        for layer, kernel in enumerate(kernels(megabytes)):
            set_constant(graph.node.add(name=f"kernel_{layer}", op="Const"), kernel)
            last = new_node(graph.node, f"dense_{layer}", "MatMul", [last, f"kernel_{layer}"], T=HALF).name
            file.write(graph.SerializeToString())
            graph = message("GraphDef")()
        new_node(graph.node, "y", "Cast", [last], SrcT=HALF, DstT=FLOAT)
        file.write(graph.SerializeToString())


BUILDERS = {"variables": with_variables, "constants": with_constants}


def peaks(*command):
    """The report, and the most MB that slowpath's own process, the largest worker and all together held."""
    process = psutil.Popen(
        [*SLOWPATH, *map(str, command), "--json"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    own = worker = together = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            first, *workers = (each.memory_info().rss / MB for each in [process, *process.children(True)])
            own, worker, together = (
                max(own, first),
                max([worker, *workers]),
                max(together, first + sum(workers)),
            )
        time.sleep(0.02)
    return json.loads(process.stdout.read()), own, worker, together


def cast_memory(folder, sizes):
    table(
        "Memory of `cast`",
        "Weights",
        "Input",
        "slowpath itself",
        "Largest worker",
        "All processes",
        "Outputs",
    )
    for kind, megabytes in sizes.items():
        model = folder / kind
        subprocess.run(
            [sys.executable, HERE / "growth_memory.py", model, kind, str(megabytes)],
            check=True,
            stderr=subprocess.DEVNULL,
        )
        report, *held = peaks("cast", model, "-o", folder / f"{kind}-float32", "--runs", 2)
        verdict = report["error"]["message"] if report["error"] else report["outputs"]["verdict"]
        row(kind, f"{megabytes} MB", *(f"{mb:.0f} MB ({mb / megabytes:.1f}x)" for mb in held), verdict)


if __name__ == "__main__":
    BUILDERS[sys.argv[2]](sys.argv[1], int(sys.argv[3]))
