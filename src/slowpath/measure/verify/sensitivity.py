"""How far the original's own outputs move when the last bits of its input do. No rewrite can be closer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from slowpath.graph.view import HALF_TYPES, Array, Graph
from slowpath.measure.inputs.edge_cases import float_inputs
from slowpath.measure.runner import Arrays, Call
from slowpath.measure.verify.outputs import Expectation
from slowpath.results.errors import Rejected

# The relative change of each input value, and how many times the drift that it causes is still rounding.
IN_FLOAT32, IN_16_BITS = (2**-21, 16.0), (2**-8, 4.0)
RESCALING = 1 / 16
PICKS = ("arg_max", "arg_min", "top_k", "topk", "non_max_suppression")


def last_bit(terms: Expectation) -> tuple[float, float]:
    return (min(IN_16_BITS[0], terms.tolerance / 5), IN_16_BITS[1]) if terms.is_rough else IN_FLOAT32


def bounds(
    graph: Graph,
    calls: Sequence[Call],
    outputs: Sequence[Arrays],
    run: Callable[[Sequence[Call]], list[Arrays]],
    nudge: tuple[float, float],
    is_tiny: bool,
) -> list[list[Arrays]]:
    """`outputs` are those of the last of the calls, as `run` gives them."""
    change, times = nudge
    try:
        nudges = [run(_nudged(graph, calls, change, seed)) for seed in (0, 1)]
        scaled = [run(_scaled(graph, calls, 1 + step)) for step in (RESCALING, -RESCALING) if is_tiny]
    except Rejected:
        return []
    found = [
        [amplified(own, moved, times) for own, moved in zip(outputs, each, strict=True)] for each in nudges
    ]
    return [*found, [*map(_with_own_rounding, outputs, *scaled)]] if scaled else found


def _nudged(graph: Graph, calls: Sequence[Call], change: float, seed: int) -> list[Call]:
    """Silence stays exact, unless it is all there is or the model picks among values, which it makes tie."""
    random, amounts = np.random.default_rng(seed), float_inputs(graph, calls[0].feeds)
    breaks_ties = any(op.operation.startswith(PICKS) for op in graph.ops)

    def one(name: str, values: Array) -> Array:
        size = max(change, 2**-10) if graph.inputs[name].dtype in HALF_TYPES else change
        peak = float(np.abs(values).max(initial=0))
        at_zero = min(peak, 1) * breaks_ties if peak else 1
        signs = random.integers(0, 2, values.shape, np.int8) * 2 - 1
        with np.errstate(all="ignore"):
            return np.asarray(values + np.where(values == 0, at_zero, values) * size * signs, values.dtype)

    return [
        Call(call.signature, call.feeds | {name: one(name, call.feeds[name]) for name in amounts})
        for call in calls
    ]


def _scaled(graph: Graph, calls: Sequence[Call], factor: float) -> list[Call]:
    """Only the last."""
    *before, last = calls
    changed = {name: last.feeds[name] * factor for name in float_inputs(graph, last.feeds)}
    return [*before, Call(last.signature, last.feeds | changed)]


def amplified(outputs: Arrays, moved: Arrays, times: float) -> Arrays:
    """Labels just move."""

    def one(old: Array, new: Array) -> Array:
        if old.dtype.kind != "f" or new.shape != old.shape:
            return new
        with np.errstate(all="ignore"):
            return np.asarray(old + times * (new.astype(np.float64) - old))

    return {name: one(values, moved[name]) for name, values in outputs.items()}


def _with_own_rounding(outputs: Arrays, larger: Arrays, smaller: Arrays) -> Arrays:
    """In exp(x) - 1 the last bits of a tiny x are lost, so only a second difference shows its rounding."""

    def one(old: Array, above: Array, below: Array) -> Array:
        if not old.size or not old.shape == above.shape == below.shape:
            return old
        if old.dtype.kind != "f":
            return np.where(above != old, above, below)
        with np.errstate(all="ignore"):
            bends = np.nan_to_num(above.astype(np.float64) + below - 2 * old.astype(np.float64))
            return np.asarray(old + 3 * np.sqrt(np.mean(bends**2)))

    return {name: one(values, larger[name], smaller[name]) for name, values in outputs.items()}
