"""When a machine counts as busy, from seconds that a test chooses."""

import pytest

from slowpath.measure.timing import contention
from slowpath.measure.timing.contention import Usage, UsageMeter, busy_caveat

IDLE, SHARED = Usage(2.0, 0.004, 0.02), Usage(2.0, 0.98, 3.0)


def no_spin():
    raise AssertionError("a spin takes time")


@pytest.mark.parametrize(
    "usages",
    [
        pytest.param([IDLE], id="idle"),
        pytest.param([Usage(2.0, 0.01, 14.0)], id="others on cores of their own"),
        pytest.param([Usage(2.0, 11.0, 0.03)], id="more threads than cores"),
        pytest.param([Usage(2.0, 0.02, 3.9)], id="asleep or on a GPU"),
        pytest.param([Usage(0.02, 0.02, 0.01)], id="too short to tell"),
        pytest.param([Usage(0.05, 0.2, steps) for steps in (0.02, -0.02) * 10], id="the kernel's steps"),
        pytest.param([*[IDLE] * 20, SHARED], id="one hiccup"),
        pytest.param([Usage(2.0, 0.0, None)], id="uncounted, and on a core throughout"),
        pytest.param([], id="nothing timed"),
    ],
)
def test_quiet(usages):
    assert busy_caveat(usages, no_spin) is None


@pytest.mark.parametrize(
    ("usages", "during"),
    [
        pytest.param([SHARED], "all", id="half a core"),
        pytest.param([Usage(2.0, 1.0, 1.0)], "all", id="one of many threads held up"),
        pytest.param([Usage(2.0, 0.0, -0.01, stolen=0.8)], "all", id="stolen by the host"),
        pytest.param([Usage(0.02, 0.01, 0.03)] * 30, "all", id="many short timings"),
        pytest.param([IDLE, SHARED, IDLE, IDLE], "25", id="for a while"),
    ],
)
def test_busy(usages, during):
    assert f"busy during {during}" in busy_caveat(usages, no_spin)


@pytest.mark.parametrize(("lost", "is_busy"), [(0.01, False), (0.5, True)], ids=["asleep", "starved"])
def test_where_waits_are_not_counted_one_spin_tells_sleep_from_starvation(lost, is_busy):
    assert bool(busy_caveat([Usage(2.0, 1.0, None)] * 3, [lost].pop)) is is_busy


def metered(monkeypatch, cores, before, after):
    monkeypatch.setattr(contention, "_core_seconds", iter(cores).__next__)
    return UsageMeter([before] * 2).read([after] * 2, in_calls=2.0)


def test_the_models_own_threads_are_not_other_work(monkeypatch):
    before, after = {"pid": -1, "ran": 5.0, "waited": 1.0}, {"pid": -1, "ran": 13.0, "waited": 4.0}
    usage = metered(monkeypatch, [(100.0, 7.0), (110.0, 8.0)], before, after)
    assert (usage.waited, usage.others, usage.stolen) == pytest.approx((3, 2, 0.8), abs=0.5)


@pytest.mark.parametrize(("ran", "waited"), [(1.5, 0.5), (7.0, 0.0)], ids=["one thread", "four"])
def test_without_counters_wall_time_is_set_against_processor_time(monkeypatch, ran, waited):
    before, after = ({"pid": -1, "ran": each, "waited": None} for each in (0.0, ran))
    usage = metered(monkeypatch, [None, None], before, after)
    assert (usage.waited, usage.others) == (waited, None)
