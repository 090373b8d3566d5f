"""Runs one model on one thread, with its runtime alone: python peers_runner.py RUNTIME MODEL X.npz Y.npz

It saves the outputs for X as Y. Then each line on standard input gives a number of seconds to keep calling
the model, and is answered with the median seconds of a call. The runtime `tuned` is a folder's load.py.

`python peers_runner.py export MODEL FOLDER` writes what the peers are given, as their users would.
"""

import os
import runpy
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

KERAS = (".h5", ".hdf5", ".keras")


def in_order(ports, feeds):
    """The arrays for `ports`, each a set of names. Converters decorate them, and an only one needs none."""
    if len(feeds) == 1:
        return list(feeds.values())

    def plain(name):
        return name.removeprefix("serving_default_").removesuffix(":0")

    by_name = {plain(name): array for name, array in feeds.items()}
    return [next(by_name[name] for name in map(plain, names) if name in by_name) for names in ports]


def tuned(path, feeds):
    predict = runpy.run_path(f"{path}/load.py")["predict"]
    return lambda: predict(feeds).values()


def onnxruntime(path, feeds):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    ports = ort.InferenceSession(path, options, ["CPUExecutionProvider"]).get_inputs()
    fed = dict(
        zip((each.name for each in ports), in_order([{each.name} for each in ports], feeds), strict=True)
    )
    for port in ports:
        for size, value in zip(port.shape, fed[port.name].shape, strict=False):
            if isinstance(size, str):
                options.add_free_dimension_override_by_name(size, value)
    session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, fed)


def openvino(path, feeds):
    import openvino as ov

    core = ov.Core()
    model = core.read_model(path)
    fed = in_order([each.get_names() for each in model.inputs], feeds)
    if model.is_dynamic():
        model.reshape({at: list(array.shape) for at, array in enumerate(fed)})
    settings = {
        "INFERENCE_NUM_THREADS": 1,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,  # pinned, it would share the first core with whatever else is there
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(fed, share_inputs=True, share_outputs=True).to_tuple()


def litert(path, feeds, **options):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path, num_threads=1, **options)
    ports = {each["index"]: {each["name"]} for each in interpreter.get_input_details()}
    for signature in list(interpreter.get_signature_list())[:1]:
        for name, each in interpreter.get_signature_runner(signature).get_input_details().items():
            ports.get(each["index"], set()).add(name)
    fed = dict(zip(ports, in_order(ports.values(), feeds), strict=True))
    for index, array in fed.items():
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    fetched = [each["index"] for each in interpreter.get_output_details()]

    def call():
        for index, array in fed.items():
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in fetched]

    return call


def litert_builtin(path, feeds):
    from ai_edge_litert.interpreter import OpResolverType

    return litert(path, feeds, experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def tensorflow(path, feeds):
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    if path.endswith(".pb"):
        graph, inputs, outputs = frozen(path)
        session = tf.compat.v1.Session(graph=graph)
        fed = dict(zip(inputs, in_order([{each} for each in inputs], feeds), strict=True))
        return lambda: session.run(outputs, fed)
    if path.endswith(KERAS):
        model = keras_model(path)
        arrays = in_order([{each.name} for each in model.inputs], feeds)
        function = tf.function(lambda: model(tensors[0] if len(tensors) == 1 else tensors, training=False))
        tensors = [tf.Variable(each) for each in arrays]  # constants would be folded
        return lambda: [each.numpy() for each in tf.nest.flatten(function())]
    root, fed = tf.saved_model.load(path), {name: tf.constant(each) for name, each in feeds.items()}
    return lambda: [each.numpy() for each in root.signatures["serving_default"](**fed).values()]


def frozen(path):
    """The graph, its placeholders, and the tensors that nothing reads."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(Path(path).read_bytes()), name="")
    ops = [op for op in graph.get_operations() if op.outputs]
    last = [op for op in ops if op.inputs and not any(each.consumers() for each in op.outputs)]
    return graph, [f"{op.name}:0" for op in ops if op.type == "Placeholder"], [f"{op.name}:0" for op in last]


def keras_model(path):
    import keras
    import tf_keras

    try:
        return tf_keras.models.load_model(path, compile=False)
    except (TypeError, ValueError):
        return keras.models.load_model(path, compile=False)


def export(path, folder, int8=False):
    """A Keras model as a SavedModel, and any model as ONNX, if asked with dynamic int8 too."""
    import tf2onnx.convert

    if path.endswith(KERAS):
        keras_model(path).export(f"{folder}/exported")
        path = f"{folder}/exported"
    flags = ["--saved-model" if os.path.isdir(path) else "--tflite", path]
    if path.endswith(".pb"):
        _, inputs, outputs = frozen(path)
        flags = ["--graphdef", path, "--inputs", ",".join(inputs), "--outputs", ",".join(outputs)]
    sys.argv[1:] = [*flags, "--output", f"{folder}/model.onnx", "--opset", "17"]
    tf2onnx.convert.main()
    if int8:
        from onnxruntime.quantization import quantize_dynamic

        without_erfc(f"{folder}/model.onnx")
        quantize_dynamic(f"{folder}/model.onnx", f"{folder}/int8.onnx")


def without_erfc(path):
    """tf2onnx passes on the Erfc of TensorFlow's GELU, which ONNX lacks."""
    import onnx

    model, nodes, make = onnx.load(path), [], onnx.helper.make_node
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1), "one"))
    for node in model.graph.node:
        erf = f"{node.output[0]}/erf"
        mended = [make("Erf", node.input, [erf]), make("Sub", ["one", erf], node.output)]
        nodes += mended if node.op_type == "Erfc" else [node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    onnx.save(model, path)


def seconds_a_call(call, duration):
    times, end = [], time.perf_counter() + duration
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return median(times)


def serve(runtime, model, fed, fetched, by_row=False):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the runtimes print
    loaders = (tuned, onnxruntime, openvino, litert, litert_builtin, tensorflow)
    load, rows = {each.__name__: each for each in loaders}[runtime], dict(np.load(fed))
    is_fixed = by_row and len(rows) == 1  # a model of one image may take no batch
    calls = [{name: x[None]} for name in rows for x in rows[name]] if is_fixed else [rows]
    outputs = []
    for feeds in calls:
        call = load(model, feeds)
        outputs.append([np.array(each) for each in call()])
    np.savez(fetched, *(map(np.concatenate, zip(*outputs, strict=True)) if is_fixed else outputs[0]))
    for line in sys.stdin:
        print(seconds_a_call(call, float(line)), file=answers, flush=True)


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"], sys.modules["openvino_telemetry"] = "1", None
    export(*sys.argv[2:]) if sys.argv[1] == "export" else serve(*sys.argv[1:])
