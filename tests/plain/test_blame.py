import pytest

from slowpath.measure.profile.blame import OUTSIDE_OPS, blame
from slowpath.results.measurements import OpTime, Profile


def profile(call_ms, *rows):
    return Profile(
        tuple(OpTime(name, kind, ms, ms / call_ms) for name, kind, ms in rows), "profiler"
    ), call_ms


def shares(slower, faster):
    return {row.type: pytest.approx(row.share) for row in blame(*slower, *faster)}


def test_the_gap_is_blamed_and_not_the_largest_op():
    slower = profile(100, ("big", "MatMul", 60), ("a", "Conv2D", 21), ("b", "Conv2D", 19))
    faster = profile(80, ("big", "MatMul", 60), ("a", "Conv2D", 19), ("b", "Conv2D", 1))
    [row] = blame(*slower, *faster)
    assert (row.type, row.share, row.ops) == ("Conv2D", 1, ("b", "a"))


def test_types_are_matched_across_formats():
    lite = profile(40, ("x", "DEPTHWISE_CONV_2D", 20), ("y", "FULLY_CONNECTED", 10), ("z", "CONV_2D", 10))
    tensorflow = profile(20, ("d", "DepthwiseConv2dNative", 5), ("m", "MatMul", 5), ("c", "Conv2D", 10))
    assert shares(lite, tensorflow) == {"DEPTHWISE_CONV_2D": 0.75, "FULLY_CONNECTED": 0.25}


def test_time_in_no_op_is_named_and_a_gain_hides_no_loss():
    slower = profile(20, ("a", "Tanh", 6), ("b", "Mul", 1))
    faster = profile(15, ("a", "Tanh", 1), ("b", "Mul", 6))
    assert shares(slower, faster) == {"Tanh": 0.5, OUTSIDE_OPS: 0.5}
