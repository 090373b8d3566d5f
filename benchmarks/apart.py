"""Times models without slowpath, each in its own process, taking turns."""

import importlib
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

BLOCK_SECONDS = 0.03


def time_apart(models, inputs, seconds=4):
    """The median milliseconds of each."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    children = {each: subprocess.Popen([sys.executable, __file__, each, inputs], **pipes) for each in models}

    def block(child):
        print(file=child.stdin, flush=True)
        return float(child.stdout.readline())

    try:
        for child in children.values():
            block(child)
        rounds, end = [], time.monotonic() + seconds
        while time.monotonic() < end or len(rounds) < 5:
            rounds.append([block(child) for child in children.values()])
    finally:
        for child in children.values():
            child.kill()
            child.wait()
    return dict(zip(children, map(median, zip(*rounds, strict=True)), strict=True))


def load_lite(path, feeds):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path)
    ports = {each["name"]: each for each in interpreter.get_input_details()}
    if len(interpreter.get_signature_list()) == 1:
        ports |= interpreter.get_signature_runner().get_input_details()
    inputs = {ports.get(name, next(iter(ports.values())))["index"]: x for name, x in feeds.items()}
    for index, x in inputs.items():
        interpreter.resize_tensor_input(index, x.shape)
    interpreter.allocate_tensors()
    return lambda: ([interpreter.set_tensor(*each) for each in inputs.items()], interpreter.invoke())


def load_frozen(tf, path, feeds):
    graph_def = tf.compat.v1.GraphDef.FromString(Path(path).read_bytes())
    read = {edge.lstrip("^").partition(":")[0] for node in graph_def.node for edge in node.input}
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    ends = [op for op in graph.get_operations() if op.name not in read and op.inputs and op.outputs]
    session, fed = tf.compat.v1.Session(graph=graph), {f"{name}:0": x for name, x in feeds.items()}
    return lambda: session.run([op.outputs[0] for op in ends], fed)


def load(path, inputs):
    """`inputs` is the array of a model with one input, or a mapping by name."""
    feeds = {"": inputs} if isinstance(inputs, np.ndarray) else dict(inputs)
    if path.endswith(".tflite"):
        return load_lite(path, feeds)
    import tensorflow as tf

    if path.endswith(".pb"):
        return load_frozen(tf, path, feeds)
    tensors = {name: tf.constant(x) for name, x in feeds.items()}
    if Path(path).is_dir():
        root = tf.saved_model.load(path)
        unnamed = [tensors.pop("")] if "" in tensors else []
        return lambda: [
            each.numpy() for each in root.signatures["serving_default"](*unnamed, **tensors).values()
        ]
    keras = tf.keras if path.endswith(".keras") else importlib.import_module("tf_keras")
    function, given = tf.function(keras.models.load_model(path, compile=False)), list(tensors.values())
    return lambda: [each.numpy() for each in tf.nest.flatten(function(given if len(given) > 1 else given[0]))]


if __name__ == "__main__":
    call = load(sys.argv[1], np.load(sys.argv[2]))
    for _ in sys.stdin:
        times = []
        while sum(times) < BLOCK_SECONDS or len(times) < 2:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        time.sleep(0.01)  # for its threads to stop spinning
        print(median(times) * 1e3, flush=True)
