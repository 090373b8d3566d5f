"""Runs one model on one thread, with its runtime alone: python peers_runner.py RUNTIME MODEL X.npy Y.npy

It saves the output for X as Y. Then each line on standard input gives a number of seconds to keep calling
the model, and is answered with the median seconds of a call.
"""

import os
import sys
import time
from statistics import median

import numpy as np


def onnxruntime(path, x):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    for size, value in zip(session.get_inputs()[0].shape, x.shape, strict=True):
        if isinstance(size, str):
            options.add_free_dimension_override_by_name(size, value)
    session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, feed)[0]


def openvino(path, x):
    import openvino as ov

    core = ov.Core()
    model = core.read_model(path)
    model.reshape(list(x.shape))
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    # Pinned, it would share the first core with whatever else the system puts there.
    request = core.compile_model(
        model, "CPU", settings | {"ENABLE_CPU_PINNING": False}
    ).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]


def litert(path, x):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path, num_threads=1)
    [fed], [fetched] = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.resize_tensor_input(fed["index"], x.shape)
    interpreter.allocate_tensors()

    def call():
        interpreter.set_tensor(fed["index"], x)
        interpreter.invoke()
        return interpreter.get_tensor(fetched["index"])

    return call


def tensorflow(path, x):
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    root, fed = tf.saved_model.load(path), tf.constant(x)
    return lambda: root.signatures["serving_default"](x=fed)["y"].numpy()


def seconds_a_call(call, duration):
    times, end = [], time.perf_counter() + duration
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return median(times)


if __name__ == "__main__":
    runtime, model, fed, fetched = sys.argv[1:]
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the runtimes print
    load = {each.__name__: each for each in (onnxruntime, openvino, litert, tensorflow)}[runtime]
    call = load(model, np.load(fed))
    np.save(fetched, call())
    for line in sys.stdin:
        print(seconds_a_call(call, float(line)), file=answers, flush=True)
