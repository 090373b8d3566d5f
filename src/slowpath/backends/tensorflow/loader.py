"""The few lines that load a model and run it as it was timed. Every name goes in as a Python literal."""

from __future__ import annotations

from typing import Any

from slowpath.formats.keras.model import KerasModel
from slowpath.measure.loaded import LoadedModel
from slowpath.results.tuning import RunSettings
from slowpath.results.wording import release_of

INTERPRETER_MODULES = {
    "LiteRT": "ai_edge_litert.interpreter",
    "tflite-runtime": "tflite_runtime.interpreter",
    "TensorFlow Lite": "tensorflow.lite.python.interpreter",
}
PREDICT = ["", "", "def predict(inputs):"]


def loader_for(whole: LoadedModel, name: str, settings: RunSettings) -> str:
    """It defines `predict`, from a dictionary of arrays to another. `name` is the model's, beside it."""
    variables = dict(settings.variables)
    if whole.model.keras == 2:
        variables["TF_USE_LEGACY_KERAS"] = "1" if _has_keras_3(whole) else "0"
    if whole.model.runtime == "litert":
        imports, body = _for_litert(whole, settings)
    else:
        imports, body = ["import tensorflow as tf"], _for_tensorflow(whole)
    lines = [
        "import os",
        *(
            f"os.environ[{key!r}] = {value!r}  # before TensorFlow is imported"
            for key, value in variables.items()
        ),
        *imports,
        "",
        f"path = os.path.join(os.path.dirname(os.path.abspath(__file__)), {name!r})",
        *body,
    ]
    return "\n".join(lines) + "\n"


def _layout(whole: LoadedModel) -> Any:
    return whole.runner.source["signatures"][whole.graph.signature]


def _has_keras_3(whole: LoadedModel) -> bool:
    return release_of(whole.facts["version"]) >= (2, 16)


def _for_litert(whole: LoadedModel, settings: RunSettings) -> tuple[list[str], list[str]]:
    names, arguments = "Interpreter", "path"
    if settings.threads != 1:
        arguments += f", num_threads={settings.threads}"
    if settings.xnnpack is False:
        names += ", OpResolverType"
        arguments += ", experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    imports = [f"from {INTERPRETER_MODULES[whole.facts['runtime']]} import {names}"]
    body, layout = [f"interpreter = Interpreter({arguments})"], _layout(whole)
    if layout["subgraph"]:
        body.append(f"runner = interpreter.get_signature_runner({whole.graph.signature!r})")
        return imports, [*body, *PREDICT, "    return runner(**inputs)"]
    inputs = {name: spec["tensor"] for name, spec in layout["inputs"].items()}
    return imports, [
        *body,
        "allocated = {}",
        f"INPUTS, OUTPUTS = {inputs!r}, {layout['outputs']!r}",
        *PREDICT,
        "    shapes = {index: inputs[name].shape for name, index in INPUTS.items()}",
        "    if shapes != allocated:  # allocating takes time, and can reset a model's state",
        "        allocated.clear()",
        "        for index, shape in shapes.items():",
        "            interpreter.resize_tensor_input(index, shape)",
        "        interpreter.allocate_tensors()",
        "        allocated.update(shapes)",
        "    for name, index in INPUTS.items():",
        "        interpreter.set_tensor(index, inputs[name])",
        "    interpreter.invoke()",
        "    return {name: interpreter.get_tensor(index) for name, index in OUTPUTS.items()}",
    ]


def _for_tensorflow(whole: LoadedModel) -> list[str]:
    """Threads are set only if they were: TensorFlow refuses the setting once it has run anything."""
    given = whole.pool.settings
    threads = given.threads
    lines = ["tf.config.experimental.set_visible_devices([], 'GPU')"] if given.device == "cpu" else []
    if whole.runner.loader == "Session":
        return [*lines, *_in_a_session(whole, threads)]
    pools = [
        f"tf.config.threading.set_{pool}_op_parallelism_threads({threads})" for pool in ("intra", "inter")
    ]
    lines += pools if threads else []
    if isinstance(whole.model, KerasModel):
        return [*lines, *_with_keras(whole, whole.model)]
    return [
        *lines,
        f"model = tf.saved_model.load(path, {whole.runner.source['tags']!r})",
        f"signature = model.signatures[{whole.graph.signature!r}]",
        *PREDICT,
        "    outputs = signature(**{name: tf.constant(value) for name, value in inputs.items()})",
        "    return {name: value.numpy() for name, value in outputs.items()}",
    ]


def _with_keras(whole: LoadedModel, model: KerasModel) -> list[str]:
    graph, use = whole.graph, model.use
    assert graph.network is not None
    lines, options = [], ""
    if use.custom_objects:
        lines = [
            "import runpy",
            f"found = runpy.run_path({use.custom_objects!r})  # ship this file too",
            "objects = {name: each for name, each in found.items() if callable(each)}",
            "objects.update(found.get('custom_objects') or found.get('CUSTOM_OBJECTS') or {})",
        ]
        options = ", custom_objects=objects"
    if use.trust and release_of(whole.facts["version"]) >= (2, 13):
        options += ", safe_mode=False"
    values = ", ".join(f"inputs[{name!r}]" for name in graph.inputs)
    flat = None if len(graph.inputs) == 1 else [None] * len(graph.inputs)
    compiled = ", jit_compile=True" if graph.network.jit_compile else ""
    return [
        *lines,
        f"model = tf.keras.models.load_model(path, compile=False{options})",
        f"nesting = getattr(model, '_inputs_struct', getattr(model, '_nested_inputs', {flat}))",
        f"call = tf.function(lambda x: model(x, training=False){compiled})",
        *PREDICT,
        f"    outputs = call(tf.nest.pack_sequence_as(nesting, [{values}]))",
        f"    names = {_in_keras_order(list(graph.outputs))}",
        "    return {name: each.numpy() for name, each in zip(names, tf.nest.flatten(outputs))}",
    ]


def _in_keras_order(names: list[str]) -> str:
    """An expression for the names, which the graph has sorted, in the order that the model answers."""
    numbered = [f"y_{at}" for at in range(len(names))]
    if len(names) == 1:
        return repr(names)
    if set(names) == set(numbered):
        return repr(numbered)
    return "sorted(outputs) if isinstance(outputs, dict) else model.output_names"


def _in_a_session(whole: LoadedModel, threads: int | None) -> list[str]:
    tags, layout = whole.runner.source["tags"], _layout(whole)
    inputs = {name: spec["tensor"] for name, spec in layout["inputs"].items()}
    pools = f", intra_op_parallelism_threads={threads}, inter_op_parallelism_threads={threads}"
    load = [f"    tf.compat.v1.saved_model.load(session, {tags!r}, path)"]
    if tags is None:
        load = ["    with open(path, 'rb') as file:"]
        load += ["        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(file.read()), name='')"]
    return [
        f"config = tf.compat.v1.ConfigProto(allow_soft_placement=True{pools if threads else ''})",
        "with tf.Graph().as_default():",
        "    session = tf.compat.v1.Session(config=config)",
        *load,
        f"INPUTS, OUTPUTS = {inputs!r}, {layout['outputs']!r}",
        *PREDICT,
        "    return session.run(OUTPUTS, {edge: inputs[name] for name, edge in INPUTS.items()})",
    ]
