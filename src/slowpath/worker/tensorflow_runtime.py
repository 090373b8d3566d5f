"""Runs SavedModels and GraphDefs, on TensorFlow 1.15 and later."""

from __future__ import annotations

import glob
import os
import traceback
from typing import Any, Callable

import numpy as np
import tensorflow as tf

from . import tensorflow_files
from .protocol import load_arrays

v1 = tf.compat.v1
Call = Callable[[], Any]
HAS_PROFILER = hasattr(getattr(tf.profiler, "experimental", None), "ProfilerOptions")


class Runtime:
    op_defs = staticmethod(tensorflow_files.op_defs)
    widen_checkpoint = staticmethod(tensorflow_files.widen_checkpoint)
    write_fingerprint = staticmethod(tensorflow_files.write_fingerprint)

    def __init__(self, threads: int | None, device: str | None) -> None:
        self.threads = threads
        if threads:
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(threads)
        self.gpus = [] if device == "cpu" else tf.config.experimental.list_physical_devices("GPU")
        tf.config.experimental.set_visible_devices(self.gpus, "GPU")
        for gpu in self.gpus:
            tf.config.experimental.set_memory_growth(gpu, True)

    def describe(self) -> dict[str, Any]:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return {
            "runtime": "TensorFlow",
            "version": tf.__version__,
            "threads": self.threads or int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0) or cores,
            "device": "gpu" if self.gpus else "cpu",
        }

    def load(self, source: dict[str, Any]) -> InSession | Eager:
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
        options = tf.profiler.experimental.ProfilerOptions(
            host_tracer_level=3, python_tracer_level=0, device_tracer_level=0
        )
        tf.profiler.experimental.start(folder, options)
        try:
            for _ in range(calls):
                call()
        finally:
            tf.profiler.experimental.stop()
        pattern = os.path.join(glob.escape(folder), "**", "*.xplane.pb")
        return {"xplane": glob.glob(pattern, recursive=True)[0]}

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

    def bind(self, signature: str, feeds: dict[str, Any]) -> Call:
        function = self._root.signatures[signature]
        tensors = {name: tf.constant(value) for name, value in self._typed(signature, feeds).items()}
        return lambda: {name: value.numpy() for name, value in function(**tensors).items()}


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
        with tf.Graph().as_default() as graph:
            self._session = v1.Session(graph=graph, config=config)
            if source["tags"] is None:
                with open(source["path"], "rb") as file:
                    tf.import_graph_def(v1.GraphDef.FromString(file.read()), name="")
            else:
                v1.saved_model.loader.load(self._session, source["tags"], source["path"])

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
