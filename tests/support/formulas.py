"""A .tflite from a formula, and the evaluator's verdict on one such file as a rewrite of another."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from slowpath.backends.registry import BACKENDS
from slowpath.engine.evaluator import Evaluator
from slowpath.engine.policy import FIX_FOR_TARGET
from slowpath.formats.litert.model_builder import ModelBuilder
from slowpath.formats.recognise import read_model
from slowpath.job import Job
from slowpath.measure.pool import open_pool
from slowpath.passes.base import Pass, PassResult
from slowpath.results.options import Options

OPTIONS = {
    "ADD": schema.AddOptionsT,
    "SUB": schema.SubOptionsT,
    "MUL": schema.MulOptionsT,
    "DIV": schema.DivOptionsT,
}


def formula(path, compute, shape=(1, 16, 4), dtype="float32"):
    """`compute` gets a function that adds an op, and the input. Numbers and arrays become constants."""
    builder = ModelBuilder()
    tensors = builder.tree.subgraphs[0].tensors

    def op(name, *inputs, shape=shape, dtype="float32", options=None, version=1):
        inputs = [each if type(each) is int else builder.constant(_stored(each)) for each in inputs]
        output = builder.tensor(f"t{len(tensors)}", shape, dtype)
        return builder.op(
            name, inputs, output, options or (name in OPTIONS and OPTIONS[name]()) or None, version
        )

    op.builder = builder
    x = builder.tensor("x", shape, dtype)
    y = compute(op, x)
    tensors[y].name = "y"
    return builder.write(path, [x], [y])


def _stored(values):
    values = np.asarray(values)
    return values.astype("float32" if values.dtype.kind == "f" else "int32")


def judged(original, result, policy=FIX_FOR_TARGET, tradeoffs=(), **options):
    job = Job.start("fix", original, Options(**{"budget": 8, **options}))
    step = Pass("rewrite", 1e-4, lambda model, context: PassResult(read_model(result)), tradeoffs=tradeoffs)
    with open_pool(job.options, BACKENDS, job.model.runtime) as pool:
        evaluator = Evaluator(job, pool)
        return evaluator.try_pass(evaluator.original, step, policy)
