"""Made-up inputs that a model accepts: ids inside their tables, masks of ones then zeros."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from slowpath.graph.dataflow import index_bound
from slowpath.graph.shapes import Sizes
from slowpath.graph.view import Array, Graph, Tensor, is_float
from slowpath.results.errors import CannotRun
from slowpath.results.wording import shape_text

WORDS = "the a model runs slowly fast on this machine with good bad results 7 2024".split()  # noqa: SIM905
LARGEST_INPUT = 2**29


def generate(
    graph: Graph, shapes: Mapping[str, Sizes], seed: int, positive: bool = False
) -> dict[str, Array]:
    random = np.random.default_rng(seed)
    return {
        name: _values(name, graph.inputs[name], shape, random, positive) for name, shape in shapes.items()
    }


def _values(name: str, tensor: Tensor, shape: Sizes, random: np.random.Generator, positive: bool) -> Array:
    dtype = "float32" if tensor.dtype == "bfloat16" else tensor.dtype
    if np.prod(shape, dtype=float) > LARGEST_INPUT:
        raise CannotRun(
            f"Input {name} at {shape_text(shape)} is too large to generate.", "Give a smaller --shape."
        )
    if dtype in ("resource", "variant", "unknown", "int4"):
        raise CannotRun(
            f"Input {name} is of a type that cannot be fed ({dtype}).", "Pick another --signature."
        )
    if dtype == "string":
        sentences = [" ".join(random.choice(WORDS, 8)).encode() for _ in range(int(np.prod(shape)))]
        return np.array(sentences, dtype=object).reshape(shape)
    if tensor.quantization and not is_float(dtype):
        limits = np.iinfo(dtype)
        return np.asarray(random.integers(limits.min, limits.max, shape, endpoint=True), dtype)
    if ("mask" in name.lower() and shape) or dtype == "bool":
        return _mask(shape, random).astype(dtype)
    if bound := index_bound(tensor):
        exact = 2 ** (np.finfo(dtype).nmant + 1) if is_float(dtype) else np.iinfo(dtype).max
        return np.asarray(random.integers(0, min(bound, exact), shape), dtype)
    if dtype in ("uint8", "int8", "int16"):  # pixels or sound
        return np.asarray(random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape), dtype)
    if "int" in dtype:  # 1 is valid as a length or a count, and 0 or 1 as a flag or a segment
        return np.asarray(random.integers(0, 2, shape) if len(shape) > 1 else np.ones(shape), dtype)
    if positive:
        return np.asarray(random.uniform(0.05, 1, shape), dtype)
    return np.asarray(random.standard_normal(shape, dtype=np.float32), dtype)


def _mask(shape: Sizes, random: np.random.Generator) -> Array:
    """Each row is at least half ones, and padded at its end. A lone flag, such as `training`, is off."""
    if not shape:
        return np.zeros((), bool)
    lengths = random.integers((shape[-1] + 1) // 2, shape[-1], (*shape[:-1], 1), endpoint=True)
    return np.asarray(np.arange(shape[-1]) < lengths)
