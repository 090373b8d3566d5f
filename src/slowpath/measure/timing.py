"""Collecting call times: one model alone, or several in a race."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from slowpath.measure import statistics
from slowpath.measure.bench import start_spares_for
from slowpath.measure.runner import Call, Runner
from slowpath.results.measurements import Speedup, Timing

Blocks = list[list[float]]
Sides = Sequence[tuple[Runner, Call]]
Pair = tuple[int, int]

STEADY_WITHIN = 1.1
FEWEST_ROUNDS = 5
CLOSE_CALL = 1.3


@dataclass(frozen=True)
class Effort:
    """Time for at least `seconds`, and up to `at_most` while the answer is unclear."""

    seconds: float
    at_most: float
    block_ms: float = 20.0
    runs: int | None = None
    is_settled: Callable[[Speedup], bool] = statistics.is_decided


def full_effort(runner: Runner) -> Effort:
    budget = runner.bench.options.budget
    return Effort(budget / 30, budget / 8, runs=runner.bench.options.runs)


GLANCE = Effort(seconds=0.1, at_most=0.4, block_ms=4.0)


def time_alone(runner: Runner, call: Call, effort: Effort) -> Timing:
    [blocks] = _collect([(runner, call)], effort, lambda _: True)
    return statistics.timing_of(blocks)


def race(sides: Sides, pairs: Sequence[Pair], effort: Effort) -> tuple[list[Timing], list[Speedup]]:
    """Each side's time, and the speed-up within each pair of sides, given as (before, after)."""

    def speedups(blocks: list[Blocks]) -> list[Speedup]:
        return [statistics.speedup_of(blocks[before], blocks[after]) for before, after in pairs]

    blocks = _collect(sides, effort, lambda so_far: all(map(effort.is_settled, speedups(so_far))))
    return [statistics.timing_of(each) for each in blocks], speedups(blocks)


def confirmed_race(sides: Sides, pairs: Sequence[Pair], effort: Effort) -> tuple[list[Timing], list[Speedup]]:
    """Two processes of one model can differ by a few percent, so a narrow win is raced again in new ones."""
    timings, speedups = race(sides, pairs, effort)
    if any(
        each.effect in ("faster", "slower") and 1 / CLOSE_CALL < each.ratio < CLOSE_CALL for each in speedups
    ):
        runners = [runner for runner, _ in sides]
        runners[0].bench.say("Repeating a close race in new processes")
        start_spares_for([runner.bench for runner in runners])
        for runner in runners:
            runner.restart()
        speedups = list(map(statistics.combine, zip(speedups, race(sides, pairs, effort)[1], strict=True)))
    return timings, speedups


def _collect(sides: Sides, effort: Effort, is_clear: Callable[[list[Blocks]], bool]) -> list[Blocks]:
    sizes = [_warm_up(runner, call, effort) for runner, call in sides]
    blocks: list[Blocks] = [[] for _ in sides]
    order, shuffler = list(range(len(sides))), random.Random()

    def one_round(calls: Sequence[int]) -> None:
        shuffler.shuffle(order)
        for side in order:
            blocks[side].append(sides[side][0].time(calls[side]))

    if effort.runs:
        rounds = min(effort.runs, 20)
        for index in range(rounds):
            one_round([len(range(index, effort.runs, rounds))] * len(sides))
        return blocks
    started = time.monotonic()
    while True:
        one_round(sizes)
        rounds, elapsed = len(blocks[0]), time.monotonic() - started
        if rounds >= statistics.FEWEST_BLOCKS and elapsed >= effort.at_most:
            return blocks
        if rounds >= FEWEST_ROUNDS and elapsed >= effort.seconds and is_clear(blocks):
            return blocks


def _warm_up(runner: Runner, call: Call, effort: Effort) -> int:
    """Call until the time stops falling. Returns how many calls make a block."""
    runner.select(call)
    started, calls, previous = time.monotonic(), 1, math.inf
    while True:
        current = median(runner.time(calls))
        calls = max(1, min(round(effort.block_ms / max(current, 1e-4)), 20 * calls, 2000))
        if current * STEADY_WITHIN > previous or time.monotonic() - started > effort.at_most / 16:
            return calls
        previous = current
