"""Times and compares models with the runtime alone, as a check on slowpath's own figures.

python direct.py MODEL              import, load and call once: the baseline for the time to answer
python direct.py MODEL_A MODEL_B    print A's time over B's, and B's relative error
"""

import json
import sys
import time

import numpy as np


def inputs(shape):
    return np.random.RandomState(0).randn(*shape).astype("float32")


def load(path):
    if path.endswith(".tflite"):
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(path)
        interpreter.allocate_tensors()
        [fed], [fetched] = interpreter.get_input_details(), interpreter.get_output_details()
        x = inputs(fed["shape"])
        return lambda: (
            interpreter.set_tensor(fed["index"], x),
            interpreter.invoke(),
            interpreter.get_tensor(fetched["index"]),
        )[-1]
    import tensorflow as tf

    root = tf.saved_model.load(path)
    shape = root.signatures["serving_default"].structured_input_signature[1]["x"].shape
    x = tf.constant(inputs([size or 32 for size in shape]))
    return lambda: root.signatures["serving_default"](x=x)["y"].numpy()


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


calls = [load(path) for path in sys.argv[1:]]
outputs = [call() for call in calls]
if len(calls) == 2:
    ratios, end = [], time.monotonic() + 6
    while time.monotonic() < end or len(ratios) < 9:
        first, second = (min(seconds(call) for _ in range(3)) for call in calls)
        ratios.append(first / second)
    error = np.linalg.norm(outputs[0] - outputs[1]) / np.linalg.norm(outputs[0])
    print(json.dumps({"ratio": float(np.median(ratios)), "error": float(error)}))
