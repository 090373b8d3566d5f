"""--device gpu. The first tests try its parts on a CPU, and the rest skip without a GPU."""

import contextlib

import keras
import pytest
import tensorflow as tf
from support.command import QUICK, json_report, noise, relative_error, slowpath_command
from support.passes import apply_pass
from support.targets import convolution, switch
from support.tensorflow_models import call, save, spec

import slowpath
from slowpath.backends.registry import BACKENDS
from slowpath.backends.tensorflow import tf32
from slowpath.backends.tensorflow.gpu import by_numbers, together
from slowpath.formats.recognise import read_model
from slowpath.formats.tensorflow.protos import message
from slowpath.graph.shapes import Shapes
from slowpath.measure.pool import open_pool
from slowpath.measure.runner import Call, Runner
from slowpath.passes.precision.tf32_rounding import with_tf32_rounding
from slowpath.traces.capture import kernels_in
from slowpath.traces.gpu import attribute_launches
from slowpath.traces.xplane import OpEvent, launches_in, parse_xplane
from slowpath.worker.tensorflow.gpu import Awaited, waiter

GPUS = tf.config.list_physical_devices("GPU")
CAPABILITY = tf.config.experimental.get_device_details(GPUS[0]).get("compute_capability", ()) if GPUS else ()
needs_gpu = pytest.mark.skipif(not GPUS, reason="no GPU")
needs_tf32 = pytest.mark.skipif(CAPABILITY < (8,), reason="no GPU with TF32")
for each in GPUS:  # else this process takes the memory that its workers need
    with contextlib.suppress(RuntimeError):  # TensorFlow has started already
        tf.config.experimental.set_memory_growth(each, True)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return convolution(tmp_path_factory.mktemp("small") / "m", (2, 8, 8, 16), (3, 3, 16, 16))


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return convolution(tmp_path_factory.mktemp("wide") / "m", (16, 32, 32, 256), (3, 3, 256, 256))


@pytest.fixture(scope="module")
def on_cpu():
    with open_pool(slowpath.Options(device="cpu"), BACKENDS, "tensorflow") as pool:
        yield pool


def test_the_numbers_tell_rounded_operands_from_float32(small, on_cpu, tmp_path):
    model = read_model(small)
    [op] = tf32.candidates(model.graph(), Shapes())
    assert tf32.probe(on_cpu, model, [op], Shapes()) == {op: False}
    apply_pass(with_tf32_rounding([op]), model, tmp_path / "rounded")
    runner = Runner(on_cpu, read_model(tmp_path / "rounded"), shared=on_cpu.spare_worker())
    assert tf32.rounds_operands(runner, Call("serving_default", {"x": noise(2, 8, 8, 16)})) is True


def test_a_verdict_needs_most_of_the_flops_and_no_evidence_against_it(tmp_path):
    path = save(lambda x: x @ tf.ones((64, 64)) @ tf.ones((64, 1)), spec(8, 64), tmp_path / "m")
    large, tiny = ops = tf32.candidates(read_model(path).graph(), Shapes())
    probes = ({large: True}, {tiny: False}, {large: False, tiny: True}, {large: False}, {})
    verdicts = [by_numbers(each, ops, Shapes())[0] for each in probes]
    assert verdicts == ["yes", "unknown", "partly", "no", "unknown"]
    assert [together(("yes", ""), (other, ""))[0] for other in ("unknown", "no", "partly")] == verdicts[:3]


def test_proofs_move_to_a_process_without_tf32(small, on_cpu):
    """The worker is only told that it has TF32, so this shows where a proof runs and no more."""
    runner, x = Runner(on_cpu, read_model(small)), noise(2, 8, 8, 16)
    runner.worker.facts["tf32"] = True
    runner.worker.close()
    [y] = runner.replay([Call("serving_default", {"x": x})])[0].values()
    assert relative_error(call(small, x), y) < 1e-2


def test_a_call_returns_after_the_wait():
    order, wait = [], waiter("CPU")

    class Loaded:
        def bind(self, signature, feeds):
            return lambda: order.append("call") or feeds

    bound = Awaited(Loaded(), lambda: order.append(wait() or "wait")).bind("", {"x": 1})
    assert (bound(), order) == ({"x": 1}, ["wait", "call", "wait"])


def test_kernels_are_charged_to_their_ops(small):
    """A made-up capture, laid out as TensorFlow's CUPTI collector writes one."""
    space, hlo = message("XSpace")(), message("HloProto")()
    hlo.hlo_module.name = "step"
    fusion = hlo.hlo_module.computations.add().instructions.add(name="loop_fusion.1", opcode="fusion")
    fusion.metadata.op_name, fusion.metadata.op_type = "act/Relu", "Relu"
    described = space.planes.add(name="/host:metadata")
    described.stat_metadata[1].name = "Hlo Proto"
    described.event_metadata[1].stats.add(metadata_id=1, bytes_value=hlo.SerializeToString())
    plane, conv = space.planes.add(name="/device:GPU:0"), "PartitionedCall/Conv2D:_FusedConv2D"
    stream, texts = plane.lines.add(name="Stream #7(Compute)"), {}

    def number(text):
        plane.stat_metadata[texts.setdefault(text, len(texts) + 1)].name = text
        return texts[text]

    for at, (kernel, ms, stats) in enumerate(
        [
            ("sm80_xmma_fprop_tf32f32", 8, {"tf_op": conv}),
            ("nchwToNhwcKernel", 2, {"tf_op": conv}),
            ("loop_fusion_1", 4, {"tf_op": "f:XlaLaunch", "hlo_module": "step", "hlo_op": "loop_fusion.1"}),
            ("loop_fusion_1", 2, {"hlo_module": "step", "hlo_op": "command_buffer"}),
            ("MemcpyD2H", 4, {"tf_op": "y:_Send"}),
        ]
    ):
        plane.event_metadata[at].name = kernel
        event = stream.events.add(metadata_id=at, duration_ps=ms * 10**9)
        for key, value in stats.items():
            event.stats.add(metadata_id=number(key), ref_value=number(value))
    space = parse_xplane(space.SerializeToString())

    launches = launches_in(space)
    on_host = [OpEvent("PartitionedCall/Conv2D", "_FusedConv2D", 50), OpEvent("split", "StringSplit", 1)]
    rows = attribute_launches(read_model(small).graph(), launches, on_host, calls=2)
    assert {(row.type, row.ms, row.backend == "xla") for row in rows} == {
        ("Conv2D", 5, False),
        ("Relu", 3, True),
        ("GPU copy", 2, False),
        ("StringSplit", 0.5, False),
    }
    assert kernels_in(space).kernel_share("tensor-core") == 0.4


@pytest.mark.skipif(bool(GPUS), reason="there is a GPU")
def test_without_a_gpu_the_error_says_what_to_do(small, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("print('started')")
    for command in (("cast", small, "-o", tmp_path / "out", "--dtype", "mixed_float16"), ("run", script)):
        done = slowpath_command(command[0], "--device", "gpu", *command[1:])
        assert (done.returncode, "started" in done.stdout) == (2, False)
        assert "no GPU" in done.stderr and "--target" in done.stderr
    with pytest.raises(slowpath.SlowpathError, match="belongs to a GPU"):
        slowpath.compare(small, switch="tf32")
    with pytest.raises(slowpath.SlowpathError, match="no GPU"):
        slowpath.check(tf.function(tf.abs), noise(2), device="gpu")


@needs_gpu
def test_check_times_ops_by_their_kernels_against_no_cpu_ceiling(wide):
    report = slowpath.check(wide, device="gpu", budget=8)
    assert (report.environment.device, report.environment.ceilings) == ("gpu", None)
    assert "Conv2D" in {op.type for op in report.ops} and report.tensor_core_share is not None
    assert all(op.of_ceiling is None for op in report.ops)


@needs_gpu
def test_a_training_step_has_its_gradients(tmp_path):
    model = keras.Sequential([keras.Input((32, 32, 64)), keras.layers.Conv2D(64, 3)])
    model.compile("sgd", "mse", jit_compile=False)
    model.save(tmp_path / "m.keras")
    _, report = json_report("check", tmp_path / "m.keras", "--train", "--device", "gpu", *QUICK)
    assert "Conv2DBackpropFilter" in {op["type"] for op in report["ops"]}


@needs_tf32
@pytest.mark.parametrize("name", ["tf32", "amp"])
def test_compare_measures_the_switch(wide, name):
    report = slowpath.compare(wide, switch=name, device="gpu", budget=8)
    assert switch(report, name).basis == "measured" and switch(report, name).engaged in ("yes", "partly")
    assert report.outputs.verdict == "equal" and report.outputs.error > 1e-5


@needs_tf32
def test_the_override_shows_in_the_numbers_and_tf32_fails_no_proof(wide, monkeypatch):
    assert slowpath.compare(wide, switch="xla", device="gpu", budget=8).outputs.verdict == "equal"
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert switch(slowpath.check(wide, device="gpu", budget=8), "tf32").engaged == "no"
