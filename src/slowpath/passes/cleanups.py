"""Exact rewrites of a LiteRT model that no rule calls for, which `tune` tries one after another."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from slowpath.formats.litert.model import LiteRTModel
from slowpath.formats.litert.netlist import Pattern
from slowpath.formats.litert.sweeps import write_swept
from slowpath.formats.model import GetWorker, Model
from slowpath.formats.recognise import read_model
from slowpath.graph.view import Graph, Op
from slowpath.measure.verify.outputs import EXACT
from slowpath.passes.base import Pass, by_format
from slowpath.passes.conv import conv_products, lanes
from slowpath.passes.conv.conv_plans import CACHED_VALUES, LANES
from slowpath.passes.fusion import activations, moments, products, projections

WINOGRAD, READ_ONCE = "winograd-convolutions", "weights-read-once"
# Their products have no kernel for int8 weights, and a Winograd tile magnifies int8's rounding.
UNFIT_TO_QUANTIZE = frozenset({WINOGRAD, READ_ONCE})


@dataclass(frozen=True)
class Step:
    """`starts_at` tells from the graph's view, which lacks most options, whether an op may match."""

    name: str
    starts_at: Callable[[Op], bool]
    patterns: tuple[Pattern, ...]

    def write(self, model: Model, path: Path, get_worker: GetWorker) -> Model | None:
        return read_model(path) if write_swept(model.path, self.patterns, path) else None


def _follows(op: Op, types: str, sources: str) -> bool:
    made_by = (each.producer.type for each in op.inputs if each.producer)
    return op.type in types.split() and any(each in sources.split() for each in made_by)


def _is_flattened_dense(op: Op) -> bool:
    return _follows(op, "RESHAPE", "FULLY_CONNECTED") and _follows(op, "RESHAPE", "CONCATENATION PACK")


def _may_end_an_activation(op: Op) -> bool:
    return _follows(op, "ADD SUB", "RELU ABS MAXIMUM MINIMUM") or _follows(op, "MAXIMUM MINIMUM", "MUL")


def _with_filter(suits: Callable[..., bool]) -> Callable[[Op], bool]:
    """`suits` takes a float convolution's filters, height, width and channels."""

    def starts_at(op: Op) -> bool:
        kernel = op.conv.filter if op.type == "CONV_2D" and op.conv else None
        sizes = kernel.fixed_shape if kernel and kernel.dtype == "float32" and kernel.is_constant else None
        return sizes is not None and len(sizes) == 4 and suits(*sizes)

    return starts_at


STEPS = (
    Step("unflattened-dense", _is_flattened_dense, (projections.dense_without_flattening,)),
    Step(
        "leaner-products",
        lambda op: _follows(op, "MUL DIV TRANSPOSE", "BATCH_MATMUL"),
        (products.drop_idle_reshape, products.scale_into_weights, products.swap_transposed_product),
    ),
    Step(
        "projected-embeddings",
        lambda op: _follows(op, "FULLY_CONNECTED", "GATHER"),
        (products.project_the_table,),
    ),
    Step(
        "leaner-normalization",
        lambda op: _follows(op, "SQUARED_DIFFERENCE", "MEAN"),
        (moments.drop_mean_correction, moments.square_the_centred),
    ),
    Step("one-op-activations", _may_end_an_activation, (activations.as_one_activation,)),
    Step("filled-lanes", _with_filter(lambda o, h, w, i: o < LANES or i < 4), (lanes.fill_the_lanes,)),
    Step(
        WINOGRAD,
        _with_filter(lambda o, h, w, i: h * w > 1 and min(o, i) >= LANES),
        (conv_products.with_fewer_multiplications,),
    ),
    Step(
        READ_ONCE,
        _with_filter(lambda o, h, w, i: o * h * w * i > CACHED_VALUES // 4),
        (conv_products.with_weights_read_once,),
    ),
)


def cleanups(graph: Graph) -> list[Pass]:
    """The rewrites that may apply, in the order to try them."""
    ops = [op for op in graph.ops if op.dtype == "float32"]
    found = ((step, tuple(op.name for op in ops if step.starts_at(op))) for step in STEPS)
    return [
        Pass(step.name, EXACT, by_format({LiteRTModel: step.write}), names) for step, names in found if names
    ]
