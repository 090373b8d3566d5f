"""Runs SavedModels and GraphDefs, on TensorFlow 1.15 and later."""

from __future__ import annotations

import inspect
import os
import time
import traceback
from typing import Any, Callable

import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

from ..concrete_functions import profile
from ..protocol import load_arrays
from . import convert as tensorflow_convert
from . import files
from . import warm_up as tensorflow_warm_up
from .gpu import Awaited, describe_gpu, waiter

v1 = tf.compat.v1
Call = Callable[[], Any]
HAS_PROFILER = hasattr(getattr(tf.profiler, "experimental", None), "ProfilerOptions")


class Runtime:
    convert = staticmethod(tensorflow_convert.convert)
    load_with_keras = staticmethod(files.load_with_keras)
    op_defs = staticmethod(files.op_defs)
    widen_checkpoint = staticmethod(files.widen_checkpoint)
    write_fingerprint = staticmethod(files.write_fingerprint)

    def __init__(
        self, threads: int | None, device: str | None, is_guest: bool, tf32: bool | None, amp: bool, **_: Any
    ) -> None:
        self.threads, self.amp = threads, amp
        if is_guest:  # the process is the user's, and so are its settings
            self.threads = tf.config.threading.get_intra_op_parallelism_threads()
            self.gpus = tf.config.experimental.get_visible_devices("GPU")
            return
        if threads:
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(threads)
        self.gpus = [] if device == "cpu" else tf.config.experimental.list_physical_devices("GPU")
        tf.config.experimental.set_visible_devices(self.gpus, "GPU")
        for gpu in self.gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
        if tf32 is not None and hasattr(tf.config.experimental, "enable_tensor_float_32_execution"):
            tf.config.experimental.enable_tensor_float_32_execution(tf32)
        if amp:
            tf.config.optimizer.set_experimental_options({"auto_mixed_precision": True})

    def describe(self) -> dict[str, Any]:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return {
            "runtime": "TensorFlow",
            "version": tf.__version__,
            "threads": self.threads or int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0) or cores,
            "device": "gpu" if self.gpus else "cpu",
            **(describe_gpu(self.gpus[0]) if self.gpus else {}),
        }

    def load(self, source: dict[str, Any]) -> Any:
        loaded = self._load(source)
        return Awaited(loaded, waiter()) if self.gpus and not isinstance(loaded, InSession) else loaded

    def first_request(
        self, source: dict[str, Any], signature: str, inputs: str, warm_up: str | None
    ) -> tuple[float, float]:
        """The milliseconds of the first request to a new session, after any warm-up, and of a later one."""
        model = InSession(self, source)
        for name, feeds in tensorflow_warm_up.read(warm_up) if warm_up else ():
            model.bind(name, feeds)()
        call = model.bind(signature, load_arrays(inputs))
        times: list[float] = []
        while len(times) < 2 or (len(times) < 6 and sum(times[1:]) < 200):
            wall, processor = time.perf_counter(), time.process_time()
            call()
            wall, processor = time.perf_counter() - wall, time.process_time() - processor
            # Time in which other processes had the cores is left out. Windows counts too coarsely for that.
            times.append(1e3 * (wall if self.gpus or os.name == "nt" else min(wall, processor)))
        return times[0], min(times[1:])

    def _load(self, source: dict[str, Any]) -> Any:
        if "origin" in source:
            from ..keras import runtime as keras_runtime

            return keras_runtime.load(source)
        if source["xla"]:
            return Compiled(self, source)
        if source["has_objects"] and HAS_PROFILER:
            try:
                return Eager(self, source)
            except Exception:
                traceback.print_exc()  # TF Serving loads into a session, which may still work
        return InSession(self, source)


class Loaded:
    def __init__(self, runtime: Runtime, source: dict[str, Any]) -> None:
        self._runtime, self._source = runtime, source

    def trace(self, call: Call, calls: int, folder: str) -> dict[str, Any]:
        return profile(call, calls, folder)

    def shapes(self, signature: str, inputs: str) -> dict[str, list[Any]]:
        """Each node's output shapes, from a run with as little optimized away as possible."""
        plain = InSession(self._runtime, self._source, optimize=False)
        plain.bind(signature, load_arrays(inputs))
        return {
            node.node_name: [
                (output.slot, [dim.size for dim in output.tensor_description.shape.dim])
                for output in node.output
            ]
            for node in plain.step_stats()
        }

    def _typed(self, signature: str, feeds: dict[str, Any]) -> dict[str, Any]:
        return {
            name: np.asarray(feeds[name], dtype=tf.as_dtype(spec["dtype"]).as_numpy_dtype)
            for name, spec in self._source["signatures"][signature]["inputs"].items()
        }


class Eager(Loaded):
    """A TF2 SavedModel, called as Python users call it."""

    loader = "tf.saved_model.load"

    def __init__(self, runtime: Runtime, source: dict[str, Any]) -> None:
        super().__init__(runtime, source)
        self._root = tf.saved_model.load(source["path"], tags=source["tags"])
        self._saved = _saved_values(self._root) if source.get("state_is_in_variables") else []

    def restore(self) -> bool:
        for variable, value in self._saved:
            variable.assign(value)
        return bool(self._saved)

    def bind(self, signature: str, feeds: dict[str, Any]) -> Call:
        function = self._root.signatures[signature]
        tensors = {name: tf.constant(value) for name, value in self._typed(signature, feeds).items()}
        return lambda: {name: value.numpy() for name, value in function(**tensors).items()}


class Compiled(Loaded):
    """A GraphDef inside tf.function(jit_compile=True): an op in isolation from a compiled function."""

    loader = "tf.function"

    def __init__(self, runtime: Runtime, source: dict[str, Any]) -> None:
        super().__init__(runtime, source)
        [layout] = source["signatures"].values()
        graph_def = _graph_def(source)
        for node in graph_def.node:
            if node.op == "Placeholder":  # older XLA refuses one even after its readers are redirected
                node.op, node.attr["value"].tensor.dtype = "Const", node.attr["dtype"].type
                del node.attr["shape"]

        def run(fed: dict[str, Any]) -> dict[str, Any]:
            inputs = {spec["tensor"]: fed[name] for name, spec in layout["inputs"].items()}
            return dict(
                zip(
                    layout["outputs"],
                    tf.import_graph_def(graph_def, inputs, list(layout["outputs"].values())),
                )
            )

        is_recent = "jit_compile" in inspect.signature(tf.function).parameters
        switch = {"jit_compile" if is_recent else "experimental_compile": True}
        self._function = tf.function(run, autograph=False, **switch)

    def bind(self, signature: str, feeds: dict[str, Any]) -> Call:
        tensors = {name: tf.constant(value) for name, value in self._typed(signature, feeds).items()}
        concrete = self._function.get_concrete_function(tensors)
        return lambda: {name: value.numpy() for name, value in concrete(tensors).items()}


class InSession(Loaded):
    """A GraphDef or a SavedModel, called as TF1 and TF Serving call it."""

    loader = "Session"

    def __init__(self, runtime: Runtime, source: dict[str, Any], optimize: bool = True) -> None:
        super().__init__(runtime, source)
        config = v1.ConfigProto(
            allow_soft_placement=True,
            intra_op_parallelism_threads=runtime.threads or 0,
            inter_op_parallelism_threads=runtime.threads or 0,
            device_count={"GPU": len(runtime.gpus)},
        )
        config.gpu_options.allow_growth = True
        config.graph_options.rewrite_options.disable_meta_optimizer = not optimize
        config.graph_options.rewrite_options.auto_mixed_precision = int(runtime.amp)
        with tf.Graph().as_default() as graph:
            self._session = v1.Session(graph=graph, config=config)
            if source["tags"] is None:
                graph_def = _graph_def(source)
                tf.import_graph_def(graph_def if optimize else _without_xla(graph_def), name="")
            else:
                loader = SavedModelLoader(source["path"])
                for meta_graph in [] if optimize else loader.saved_model.meta_graphs:
                    _without_xla(meta_graph.graph_def)
                loader.load(self._session, source["tags"])

    def bind(self, signature: str, feeds: dict[str, Any]) -> Call:
        layout = self._source["signatures"][signature]
        fed = {
            layout["inputs"][name]["tensor"]: value for name, value in self._typed(signature, feeds).items()
        }
        self._run: Callable[..., Any] = lambda **options: self._session.run(layout["outputs"], fed, **options)
        return self._run

    def trace(self, call: Call, calls: int, folder: str) -> dict[str, Any]:
        if HAS_PROFILER:
            return super().trace(call, calls, folder)
        events = [
            (node.node_name, node.timeline_label, node.op_end_rel_micros - node.op_start_rel_micros)
            for _ in range(calls)
            for node in self.step_stats()
        ]
        return {"step_stats": events}

    def step_stats(self) -> list[Any]:
        metadata = v1.RunMetadata()
        self._run(options=v1.RunOptions(trace_level=v1.RunOptions.SOFTWARE_TRACE), run_metadata=metadata)
        return [node for device in metadata.step_stats.dev_stats for node in device.node_stats]


def _saved_values(root: Any) -> list[tuple[Any, Any]]:
    """Empty if a signature holds anything else, such as a table. The values share memory until assigned."""
    functions = list(root.signatures.values())
    variables = {id(each.handle): each for function in functions for each in function.variables}
    held = [each for function in functions for each in function.captured_inputs if each.dtype == tf.resource]
    is_all = all(id(each) in variables for each in held)
    return [(each, each.read_value()) for each in variables.values()] if is_all else []


def _graph_def(source: dict[str, Any]) -> Any:
    with open(source["path"], "rb") as file:
        return v1.GraphDef.FromString(file.read())


def _without_xla(graph_def: Any) -> Any:
    """XLA would hide the shapes of the ops inside it."""
    functions = graph_def.library.function
    for owner in [*graph_def.node, *functions, *(node for each in functions for node in each.node_def)]:
        if "_XlaMustCompile" in owner.attr:
            del owner.attr["_XlaMustCompile"]
    return graph_def
