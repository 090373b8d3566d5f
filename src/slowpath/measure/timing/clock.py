"""Collecting call times: one model alone, or several in a race."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from slowpath.measure.runner import Call, Runner
from slowpath.measure.timing import statistics
from slowpath.measure.timing.contention import UsageMeter
from slowpath.results.measurements import Speedup, Timing

Blocks = list[list[float]]
Sides = Sequence[tuple[Runner, Call]]
Pair = tuple[int, int]
IsClear = Callable[[list[Blocks], bool], bool]  # given the blocks so far, and whether the time is up

STEADY_WITHIN = 1.1  # a smaller fall from one block to the next is noise, and not warming up
FEWEST_ROUNDS = 5  # so that one disturbed block cannot be the median
OVERTIME_ROUNDS = 12  # for a slow model, of which the budget allows too few to prove a large gain
CLOSE_CALL = 1.3  # two processes of one model have been seen to differ by this much


@dataclass(frozen=True)
class TimingBudget:
    """Time for at least `seconds`, and up to `at_most` while the answer is unclear."""

    seconds: float
    at_most: float
    block_ms: float = 20.0
    runs: int | None = None
    is_settled: Callable[[Speedup], bool] = statistics.is_decided
    confirms: bool = False  # whether a close race is run again in new processes


Timer = Callable[[Sides, Sequence[Pair], TimingBudget], tuple[list[Timing], list[Speedup]]]


def full_budget(runner: Runner) -> TimingBudget:
    """A job makes several races, and must load, verify and profile too."""
    seconds = runner.pool.options.budget
    return TimingBudget(seconds / 30, seconds / 8, runs=runner.pool.options.runs, confirms=True)


def brief_budget(runner: Runner, must_decide: bool) -> TimingBudget:
    """For one pass of several, whose sum then gets a full race."""
    seconds = runner.pool.options.budget
    return TimingBudget(seconds / 60, seconds / (8 if must_decide else 30), runs=runner.pool.options.runs)


GLANCE = TimingBudget(seconds=0.1, at_most=0.4, block_ms=4.0)  # for what a full race will judge again


def time_one(runner: Runner, call: Call, budget: TimingBudget) -> Timing:
    [blocks] = _collect([(runner, call)], budget, lambda *_: True)
    return statistics.timing_of(blocks)


def race(sides: Sides, pairs: Sequence[Pair], budget: TimingBudget) -> tuple[list[Timing], list[Speedup]]:
    """Each side's time, and the speed-up within each pair of sides, given as (before, after)."""

    def speedups(blocks: list[Blocks]) -> list[Speedup]:
        return [statistics.speedup_of(blocks[before], blocks[after]) for before, after in pairs]

    def is_clear(blocks: list[Blocks], is_late: bool) -> bool:
        unsettled = [each for each in speedups(blocks) if not budget.is_settled(each)]
        return not any(each.ratio > CLOSE_CALL or not is_late for each in unsettled)

    blocks = _collect(sides, budget, is_clear)
    return [statistics.timing_of(each) for each in blocks], speedups(blocks)


def is_close_call(speedup: Speedup) -> bool:
    return speedup.effect in ("faster", "slower") and 1 / CLOSE_CALL < speedup.ratio < CLOSE_CALL


def _collect(sides: Sides, budget: TimingBudget, is_clear: IsClear) -> list[Blocks]:
    sizes = [_warm_up(runner, call, budget) for runner, call in sides]
    runners = [runner for runner, _ in sides]
    meter = UsageMeter(runner.counters() for runner in runners)
    blocks = _rounds(runners, sizes, budget, is_clear)
    in_calls = sum(sum(block) for side in blocks for block in side) / 1e3
    runners[0].pool.usages.append(meter.read([runner.counters() for runner in runners], in_calls))
    return blocks


def _rounds(
    sides: Sequence[Runner], sizes: list[int], budget: TimingBudget, is_clear: IsClear
) -> list[Blocks]:
    blocks: list[Blocks] = [[] for _ in sides]
    order, shuffler = list(range(len(sides))), random.Random()

    def one_round(calls: Sequence[int]) -> None:
        shuffler.shuffle(order)
        for side in order:
            blocks[side].append(sides[side].time(calls[side]))

    if budget.runs:
        rounds = min(budget.runs, 20)
        for index in range(rounds):
            one_round([len(range(index, budget.runs, rounds))] * len(sides))
        return blocks
    started = time.monotonic()
    while True:
        one_round(sizes)
        rounds, elapsed = len(blocks[0]), time.monotonic() - started
        is_late = rounds >= statistics.FEWEST_BLOCKS and elapsed >= budget.at_most
        if is_late and (rounds >= OVERTIME_ROUNDS or is_clear(blocks, True)):
            return blocks
        if rounds >= FEWEST_ROUNDS and elapsed >= budget.seconds and is_clear(blocks, False):
            return blocks


def _warm_up(runner: Runner, call: Call, budget: TimingBudget) -> int:
    """Call until the time stops falling. Returns how many calls make a block."""
    runner.select(call)
    started, calls, previous = time.monotonic(), 1, math.inf
    while True:
        current = median(runner.time(calls))
        calls = max(1, min(round(budget.block_ms / max(current, 1e-4)), 20 * calls, 2000))
        if current * STEADY_WITHIN > previous or time.monotonic() - started > budget.at_most / 16:
            return calls
        previous = current
