"""A timer with made-up verdicts, since a test must not depend on the clock."""

from slowpath.measure.timing import clock
from slowpath.measure.timing.statistics import effect_of
from slowpath.results.measurements import Speedup, Timing


def speedup(ratio):
    low, high = ratio * 0.99, ratio * 1.01
    return Speedup(ratio, low, high, effect_of(ratio, low, high), 1.0, 1 / ratio)


def timer(ratio_of):
    """`ratio_of` gets the runner before, the runner after, and the timing budget."""

    def race(sides, pairs, budget):
        ratios = [ratio_of(sides[before][0], sides[after][0], budget) for before, after in pairs]
        return [Timing(1.0, 0.99, 1.01, 1.0, 20)] * len(sides), list(map(speedup, ratios))

    return race


def inject(monkeypatch, ratio_of):
    monkeypatch.setattr(clock, "race", timer(ratio_of))
