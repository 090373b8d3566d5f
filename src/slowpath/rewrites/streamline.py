"""Exact rewrites of a LiteRT model that no rule calls for, which `tune` tries one after another."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from slowpath.formats.litert.netlist import Pattern
from slowpath.formats.litert.sweeps import write_swept
from slowpath.formats.model import GetWorker, Model
from slowpath.graph.view import Graph, Op
from slowpath.measure.outputs import EXACT
from slowpath.results.errors import Refusal
from slowpath.rewrites.patterns import activations, conv_products, moments, products, projections
from slowpath.rewrites.rewrite import ModelRewrite


@dataclass(frozen=True)
class Step:
    """`starts_at` tells from the graph's view, which lacks most options, whether an op may match."""

    name: str
    starts_at: Callable[[Op], bool]
    patterns: tuple[Pattern, ...]

    def write(self, model: Model, path: Path, get_worker: GetWorker) -> None:
        if model.runtime != "litert" or not write_swept(model.path, self.patterns, path):
            raise Refusal("Nothing in the model has the form that it rewrites.")


def _follows(types: str, sources: str) -> Callable[[Op], bool]:
    return lambda op: (
        op.type in types.split()
        and any(each.producer and each.producer.type in sources.split() for each in op.inputs)
    )


STEPS = (
    Step(
        "unflattened-dense", _follows("FULLY_CONNECTED", "RESHAPE"), (projections.dense_without_flattening,)
    ),
    Step(
        "leaner-products",
        _follows("MUL DIV TRANSPOSE", "BATCH_MATMUL"),
        (products.drop_idle_reshape, products.scale_into_weights, products.swap_transposed_product),
    ),
    Step("projected-embeddings", _follows("FULLY_CONNECTED", "GATHER"), (products.project_the_table,)),
    Step("by-head", _follows("BATCH_MATMUL", "TRANSPOSE"), (projections.project_by_head,)),
    Step(
        "leaner-normalization",
        _follows("SQUARED_DIFFERENCE", "MEAN"),
        (moments.drop_mean_correction, moments.square_the_centred),
    ),
    Step(
        "one-op-activations",
        lambda op: _follows("ADD SUB", "RELU MAXIMUM MINIMUM")(op) or _follows("MAXIMUM", "MUL")(op),
        (activations.as_one_activation,),
    ),
    Step(
        "winograd-convolutions", lambda op: op.type == "CONV_2D", (conv_products.with_fewer_multiplications,)
    ),
    Step("weights-read-once", lambda op: op.type == "CONV_2D", (conv_products.with_weights_read_once,)),
)


def streamlining(graph: Graph, runtime: str) -> list[ModelRewrite]:
    """The rewrites that may apply, in the order to try them. One that then matches nothing refuses."""
    ops = [op for op in graph.ops if op.dtype == "float32"] if runtime == "litert" else []
    found = ((step, tuple(op.name for op in ops if step.starts_at(op))) for step in STEPS)
    return [ModelRewrite(step.name, EXACT, step.write, names) for step, names in found if names]
