"""The few lines that load a model and run it as it was timed. Every name goes in as a Python literal."""

from __future__ import annotations

from typing import Any

from slowpath.backends.plans import PREDICT
from slowpath.formats.keras.model import KerasModel
from slowpath.measure.loaded import LoadedModel
from slowpath.results.tuning import RunSettings
from slowpath.results.wording import release_of


def loader(loaded: LoadedModel, settings: RunSettings) -> tuple[list[str], list[str]]:
    legacy = {"TF_USE_LEGACY_KERAS": str(int(_has_keras_3(loaded)))} if loaded.model.keras == 2 else {}
    lines = [
        f"os.environ[{key!r}] = {value!r}  # before TensorFlow is imported"
        for key, value in (settings.variables | legacy).items()
    ]
    return [*lines, "import tensorflow as tf"], _body(loaded)


def _layout(loaded: LoadedModel) -> Any:
    return loaded.runner.source["signatures"][loaded.graph.signature]


def _has_keras_3(loaded: LoadedModel) -> bool:
    return release_of(loaded.facts["version"]) >= (2, 16)


def _body(loaded: LoadedModel) -> list[str]:
    """Threads are set only if they were: TensorFlow refuses the setting once it has run anything."""
    given = loaded.pool.settings
    threads = given.threads
    lines = ["tf.config.experimental.set_visible_devices([], 'GPU')"] if given.device == "cpu" else []
    if loaded.runner.loader == "Session":
        return [*lines, *_in_a_session(loaded, threads)]
    pools = [
        f"tf.config.threading.set_{pool}_op_parallelism_threads({threads})" for pool in ("intra", "inter")
    ]
    lines += pools if threads else []
    if isinstance(loaded.model, KerasModel):
        return [*lines, *_with_keras(loaded, loaded.model)]
    rounded = [name for name, tensor in loaded.graph.inputs.items() if tensor.dtype == "bfloat16"]
    return [
        *lines,
        f"model = tf.saved_model.load(path, {loaded.runner.source['tags']!r})",
        f"signature = model.signatures[{loaded.graph.signature!r}]",
        *PREDICT,
        "    tensors = {name: tf.constant(value) for name, value in inputs.items()}",
        *(f"    tensors[{name!r}] = tf.cast(tensors[{name!r}], 'bfloat16')" for name in rounded),
        "    outputs = signature(**tensors)",
        "    return {name: value.numpy() for name, value in outputs.items()}",
    ]


def _with_keras(loaded: LoadedModel, model: KerasModel) -> list[str]:
    graph, use = loaded.graph, model.use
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
    if use.trust and release_of(loaded.facts["version"]) >= (2, 13):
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


def _in_a_session(loaded: LoadedModel, threads: int | None) -> list[str]:
    tags, layout = loaded.runner.source["tags"], _layout(loaded)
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
