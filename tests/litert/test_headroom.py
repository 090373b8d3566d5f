"""With made-up call times, since a test must not depend on the clock."""

from types import SimpleNamespace

import pytest
from support.command import noise
from support.litert import upsampler

from slowpath.backends.tensorflow.backend import TENSORFLOW
from slowpath.formats.recognise import read_model
from slowpath.graph.shapes import Shapes
from slowpath.measure.headroom import too_small
from slowpath.measure.inputs.workload import Workload
from slowpath.measure.runner import Call
from slowpath.results.measurements import OpTime, Profile, Roofline


def measured(path, call_ms, op_ms, device="cpu"):
    graph, x = read_model(path).graph(), noise(1, 4, 1, 32)
    profile = Profile(
        (OpTime("up", "TRANSPOSE_CONV", op_ms, op_ms / call_ms),), "profiler", Roofline(100, 10)
    )
    return SimpleNamespace(
        steady=SimpleNamespace(ms=call_ms),
        profile=profile,
        facts={"device": device},
        pool=SimpleNamespace(backend=TENSORFLOW),
        graph=graph,
        shapes=Shapes(assumed_batch=1),
        workload=Workload(graph, Call(graph.signature, {"x": x}), call_ms),
    )


@pytest.mark.parametrize(("batch", "size"), [(None, "--shape x=8192,4,1,32"), (1, "8,192 times the work")])
def test_a_call_that_is_all_overhead_gets_a_size_that_would_do(tmp_path, batch, size):
    path = upsampler(tmp_path / "m.tflite", (batch, 4, 1, 32))
    assert size in too_small(measured(path, call_ms=0.2, op_ms=0.01))
    assert too_small(measured(path, call_ms=20, op_ms=19)) is None


def test_on_a_gpu_a_short_call_is_too_small_only_when_the_device_idles(tmp_path):
    path = upsampler(tmp_path / "m.tflite", (1, 4, 1, 32))
    assert "mostly idle" in too_small(measured(path, call_ms=0.2, op_ms=0.01, device="gpu"))
    assert too_small(measured(path, call_ms=0.2, op_ms=0.15, device="gpu")) is None
