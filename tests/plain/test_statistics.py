"""On made-up samples, with no clock."""

from dataclasses import replace

import numpy as np
import pytest

from slowpath.measure.timing.statistics import (
    combine,
    estimate,
    gate_verdict,
    speedup_of,
    timing_of,
    total_speedup,
)


def blocks(random, ms, rounds=20, noise=0.05, bursts=0.1):
    """Calls in a block share their luck, and some blocks are hit by another process."""
    levels = ms * np.exp(random.normal(0, noise, rounds)) * np.where(random.random(rounds) < bursts, 2, 1)
    return [list(level * np.exp(random.normal(0, 0.02, 5))) for level in levels]


def effects(ratio, trials=300, **shape):
    random = np.random.default_rng(0)
    return [
        speedup_of(blocks(random, ratio, **shape), blocks(random, 1, **shape)).effect for _ in range(trials)
    ]


def test_equal_models_are_almost_never_told_apart():
    assert sum(effect in ("faster", "slower") for effect in effects(1.0)) <= 3


def test_a_real_gap_is_found_in_the_right_direction():
    assert effects(1.3, rounds=40).count("faster") >= 295
    assert effects(1 / 1.3, rounds=40).count("slower") >= 295


def test_within_five_percent_is_the_same_however_sure():
    assert set(effects(1.03, noise=0.001, bursts=0)) == {"same"}


def test_heavy_noise_is_unknown_and_not_the_same():
    assert effects(1.0, rounds=5, noise=0.5).count("unknown") > 270


@pytest.mark.parametrize("size", [4, 10, 40])
def test_the_interval_covers_the_truth_about_95_times_in_100(size):
    random = np.random.default_rng(1)
    intervals = [estimate(np.exp(random.normal(0, 0.2, size))) for _ in range(1000)]
    assert 920 <= sum(low <= 1 <= high for _, low, high in intervals) <= 980


def test_too_few_blocks_give_no_interval_and_no_verdict():
    speedup = speedup_of([[100.0], [100.0]], [[1.0], [1.0]])
    assert (speedup.low, speedup.effect) == (None, "unknown")
    assert "inconclusive" in str(speedup)
    assert timing_of([[2.0]]).low is None


def steady(before, after):
    return speedup_of([[before]] * 5, [[after]] * 5)


def test_one_lucky_pair_of_processes_decides_nothing():
    assert combine([steady(1.2, 1), steady(1.0, 1)]).effect == "unknown"
    assert combine([steady(1.2, 1), steady(1.15, 1)]).effect == "faster"


def test_ops_timed_alone_add_up_with_the_untouched_ones():
    assert total_speedup([steady(6, 1), steady(2, 2)], untouched_ms=2).ratio == pytest.approx(2)


def test_a_loss_reads_as_a_loss():
    assert str(steady(1, 4)).startswith("4.00x slower")


@pytest.mark.parametrize(
    ("low", "high", "percent", "verdict"),
    [
        (0.80, 0.88, 10, "fail"),
        (0.93, 0.99, 10, "pass"),
        (1.5, 2.0, 10, "pass"),
        (0.85, 0.95, 10, "inconclusive"),
        (0.97, 0.98, 0, "pass"),  # within 5% is the same, whatever the gate
        (None, None, 10, "inconclusive"),
    ],
)
def test_the_gate_needs_the_whole_interval(low, high, percent, verdict):
    assert gate_verdict(replace(steady(1, 1), low=low, high=high), percent) == verdict
