"""Times models of one input without slowpath, each in its own process, taking turns."""

import subprocess
import sys
import time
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


def load(path, x):
    if path.endswith(".tflite"):
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(path)
        index = interpreter.get_input_details()[0]["index"]
        interpreter.resize_tensor_input(index, x.shape)
        interpreter.allocate_tensors()
        return lambda: (interpreter.set_tensor(index, x), interpreter.invoke())
    import tensorflow as tf

    tensor = tf.constant(x)
    if path.endswith(".keras"):
        function = tf.function(tf.keras.models.load_model(path))
        return lambda: function(tensor).numpy()
    root = tf.saved_model.load(path)
    return lambda: [each.numpy() for each in root.signatures["serving_default"](tensor).values()]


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
