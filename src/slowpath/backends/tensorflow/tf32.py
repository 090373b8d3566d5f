"""Whether an op rounds its operands to TF32, as its results show."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from slowpath.formats.model import Model
from slowpath.graph.cost import is_depthwise
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Graph, Op
from slowpath.measure.pool import WorkerPool
from slowpath.measure.profile.op_benchmark import isolated
from slowpath.measure.profile.per_op import costliest_first
from slowpath.measure.runner import Call, Runner
from slowpath.results.errors import Refusal, Rejected, WorkerDied

NUDGE = 2.0**-12  # float32 holds 1 + NUDGE, and TF32 rounds it to 1


def candidates(graph: Graph, shapes: Shapes) -> list[Op]:
    """The ops that TF32 is meant for, costliest first."""
    ops = [op for op in graph.heavy_ops if op.dtype == "float32" and not is_depthwise(op, shapes)]
    return costliest_first(ops, shapes)


def probe(pool: WorkerPool, model: Model, ops: list[Op], shapes: Shapes) -> dict[Op, bool]:
    """Each op alone at its real shapes, which decide the kernel, for up to a quarter of the budget."""
    found: dict[Op, bool] = {}
    pool.say("Testing the ops for TF32")
    pool.spare_worker()  # its start is not charged
    give_up = time.monotonic() + pool.options.budget / 4
    for op in ops:
        if found and time.monotonic() > give_up:
            break
        try:
            with isolated(pool, model, op, shapes) as piece:
                rounds = rounds_operands(piece.runner, piece.call(0))
        except (Refusal, Rejected):
            continue
        except WorkerDied:  # the model's own process holds GPU memory too
            break
        if rounds is not None:
            found[op] = rounds
    return found


def rounds_operands(runner: Runner, call: Call) -> bool | None:
    """A product is linear in each operand, so in float32 its result follows a nudge that TF32 loses."""
    name = next((name for name, array in call.feeds.items() if array.dtype == np.float32), None)
    if name is None:
        return None
    signs = np.where(np.random.default_rng(0).random(call.feeds[name].shape, np.float32) < 0.5, -1, 1)

    def result(scale: float) -> np.ndarray:
        feeds = call.feeds | {name: signs.astype(np.float32) * np.float32(scale)}
        [values] = runner.run(replace(call, feeds=feeds))[0].values()
        return values.ravel()

    plain, nudged = result(1), result(1 + NUDGE)
    size = float(np.linalg.norm(plain))
    if not 0 < size < np.inf:
        return None
    return float(np.linalg.norm(nudged - plain - NUDGE * plain)) / size > NUDGE / 2
