"""Compiled functions back into TensorFlow's own kernels."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from slowpath.formats.keras.model import Edit, KerasModel
from slowpath.formats.model import GetWorker, Model
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.graph.view import Op
from slowpath.measure.outputs import tolerance_in
from slowpath.results.errors import Reason, Refusal
from slowpath.rewrites.rewrite import ModelRewrite


def leave_xla(ops: Iterable[Op], name: str = "leave-xla") -> ModelRewrite:
    """For the compiled functions that hold `ops`."""
    held = list(ops)
    functions = {function for op in held for function in op.compiled_in}

    def write(model: Model, path: Path, get_worker: GetWorker) -> Model | None:
        if isinstance(model, KerasModel):
            return model.edited(Edit(model.config, jit_compile=False), path, get_worker)
        if not functions or not isinstance(model, TensorFlowModel):
            raise Refusal(Reason.UNSUPPORTED, "No function in it is compiled with XLA.")
        model.write_without_xla(functions, path)
        return None

    # XLA keeps 16-bit intermediate values in float32, so there the rounding changes.
    return ModelRewrite(
        name,
        tolerance_in(op.dtype for op in held),
        write,
        in_source="Pass jit_compile=False.",
        to_time=lambda model: model.used(jit_compile=False) if isinstance(model, KerasModel) else None,
    )
