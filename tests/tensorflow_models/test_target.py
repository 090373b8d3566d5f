"""`check` and `compare` for a device that is not here."""

import numpy as np
import pytest
import tensorflow as tf
from support.command import noise, slowpath_command
from support.passes import apply_pass
from support.targets import attention, convolution, host_file, rules, switch
from support.tensorflow_models import call_frozen, freeze, save, spec, v1

import slowpath
from slowpath.formats.recognise import read_model
from slowpath.passes.precision.tf32_rounding import with_tf32_rounding

pytestmark = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this build has no GPU kernels")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return attention(tmp_path_factory.mktemp("attention") / "m")


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return convolution(tmp_path_factory.mktemp("wide") / "m", (32, 56, 56, 256), (3, 3, 256, 256))


def test_amp_takes_every_einsum_on_a_t4_and_nothing_is_measured(encoder):
    report = slowpath.check(encoder, target="t4", shape=(8, 20, 32))
    amp = report.prediction.amp
    assert (switch(report, "amp").engaged, switch(report, "tf32").engaged) == ("yes", "no")
    assert sum("Einsum" in name for name in amp.converted) == 6
    assert (amp.flops_share, amp.left) == (1.0, {})
    assert amp.casts >= 6  # one for each of four variables, the input and the output
    assert sum(op.flops for op in report.prediction.ops) == 2 * 8 * 20 * 32 * (4 * 32 + 2 * 20)
    assert {each.basis for each in report.switches} == {"predicted"}
    assert (report.time, report.ops, report.findings, report.environment.processor) == (None, [], [], None)


def test_amp_skips_a_p100(encoder):
    report = slowpath.check(encoder, target="p100")
    assert (switch(report, "amp").engaged, report.prediction.amp.turn_on) == ("no", {})
    assert "compute capability 6.0" in switch(report, "amp").reason


def test_the_lines_that_turn_amp_on_are_printed_and_work(wide):
    done = slowpath_command("check", wide, "--target", "a100")
    assert done.returncode == 0
    assert "tf32 engaged, faster (predicted)" in done.stdout
    pairs = (line.strip().split(":", 1) for line in done.stdout.splitlines() if line.startswith("  TF"))
    lines = {where: line.strip() for where, line in pairs}
    config = v1.ConfigProto()
    exec(lines["TF1 session"], {"config": config})
    assert config.graph_options.rewrite_options.auto_mixed_precision == 1
    try:
        exec(lines["TF2"], {"tf": tf})
        assert tf.config.optimizer.get_experimental_options()["auto_mixed_precision"]
    finally:
        tf.config.optimizer.set_experimental_options({"auto_mixed_precision": False})
    assert "--dtype mixed_float16 --target a100" in lines["TF Serving"]


def test_each_heavy_op_that_amp_leaves_has_its_reason(tmp_path):
    def build():
        x, w = v1.placeholder("float32", (None, 16), "x"), tf.constant(noise(16, 16))
        x = tf.matmul(x, w, name="plain")
        with tf.device("/cpu:0"):
            x = tf.matmul(x, w, name="pinned")
        x = tf.cast(tf.matmul(tf.cast(x, "float64"), tf.cast(w, "float64"), name="double"), "float32")
        x = tf.raw_ops.BatchMatMulV3(x=x, y=w, Tout="float32", name="unlisted")
        x = tf.function(lambda x, w: tf.matmul(x, w, name="compiled"), jit_compile=True, autograph=False)(
            x, w
        )
        tf.matmul(x, w, name="fetched")

    report = slowpath.check(freeze(build, tmp_path / "m.pb"), target="v100")
    words = {"pinned": "CPU", "double": "float64", "unlisted": "allow list"}
    words |= {"compiled": "jit_compile", "fetched": "fetched"}
    left = report.prediction.amp.left
    assert left.keys() == words.keys()
    assert all(words[name] in why for name, why in left.items())
    assert (switch(report, "amp").engaged, report.prediction.amp.flops_share) == (
        "partly",
        pytest.approx(1 / 6),
    )


@pytest.mark.parametrize(
    ("shape", "filter_shape", "reason"),
    [
        ((1, 5, 5, 1), (2, 2, 1, 2), "too small"),
        ((1000, 5000, 5000, 1), (2, 2, 1, 2), "memory-bound"),  # 100 GB, were it ever made
        ((32, 56, 56, 256), (3, 3, 256, 256), "TF32 peak equals its float32 peak"),
    ],
)
def test_tf32_cannot_help_on_an_rtx3090(tmp_path, shape, filter_shape, reason):
    report = slowpath.check(convolution(tmp_path / "m", shape, filter_shape), target="rtx3090")
    [finding] = report.findings
    assert (finding.rule, finding.basis, switch(report, "tf32").effect) == (
        "tf32-cannot-help",
        "predicted",
        "same",
    )
    assert reason in finding.message.splitlines()[0]
    assert "would gain" in finding.message
    assert rules(report.notes) == ["tensor-core-alignment"] * (shape[-1] == 1)


def test_sizes_follow_the_shape_through_reshapes_and_loops(tmp_path):
    def build():
        x, w = v1.placeholder("float32", (None, None, 512), "x"), tf.constant(noise(512, 512))
        rows = tf.reshape(x, (-1, 512))
        tf.identity(v1.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, h @ w), (0, rows))[1], "y")

    report = slowpath.check(freeze(build, tmp_path / "m.pb"), target="a100", shape=(16, 300, 512))
    assert [op.flops for op in report.prediction.ops] == [2 * 16 * 300 * 512 * 512]
    assert switch(report, "tf32").effect == "faster"


def test_a_gpu_gets_its_own_advice_and_none_about_cpus(tmp_path):
    kernel = noise(3, 3, 8, 1).astype("float16")
    inner = tf.function(
        lambda x: tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME"), jit_compile=True, autograph=False
    )
    path = save(inner, spec(2, 16, 16, 8, dtype="float16"), tmp_path / "m")
    report = slowpath.check(path, target="rtx4090")
    assert rules([*report.findings, *report.notes]) == ["depthwise-under-xla-on-gpu"]
    assert f"slowpath compare {path} --switch xla --device gpu" in report.findings[0].message
    assert switch(report, "xla").effect == "unknown"


@pytest.mark.parametrize(("target", "is_finding", "amp"), [("avx2", True, "no"), ("amx", False, "partly")])
def test_bfloat16_is_judged_by_the_target_and_not_by_this_processor(tmp_path, target, is_finding, amp):
    w = tf.constant(noise(8, 8))
    path = save(
        lambda x: tf.cast(tf.cast(x @ w, "bfloat16") @ tf.cast(w, "bfloat16"), "float32"),
        spec(4, 8),
        tmp_path / "m",
    )
    report = slowpath.fix(path, output=tmp_path / "out", target=target)
    assert rules(report.findings) == ["half-precision-on-cpu"] * is_finding
    assert switch(report, "amp").engaged == amp
    assert ("bfloat16" in {op.dtype for op in read_model(tmp_path / "out").graph().ops}) != is_finding


def test_a_host_file_brings_its_own_settings(wide, tmp_path):
    gpus = [{"name": "NVIDIA A100-SXM4-40GB", "compute_capability": "8.0"}]
    variables = {"NVIDIA_TF32_OVERRIDE": "0", "TF_ENABLE_AUTO_MIXED_PRECISION": "1"}
    host = host_file(tmp_path / "host.json", gpus=gpus, variables=variables)
    report = slowpath.check(wide, target=host)
    assert (switch(report, "amp").engaged, switch(report, "tf32").engaged) == ("yes", "no")
    assert "NVIDIA_TF32_OVERRIDE" in switch(report, "tf32").reason
    assert "TF_ENABLE_AUTO_MIXED_PRECISION is set" in " ".join(report.caveats)


def test_the_hosts_cudnn_decides_whether_amp_takes_depthwise_convolutions(tmp_path):
    kernel = noise(3, 3, 8, 1)
    path = save(
        lambda x: tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME"), spec(2, 9, 9, 8), tmp_path / "m"
    )
    old = host_file(tmp_path / "old.json", gpus=[{"name": "Tesla T4"}], cudnn="7.6.5")
    assert "cuDNN 8.0 or later" in switch(slowpath.check(path, target=old), "amp").reason
    assert switch(slowpath.check(path, target="t4"), "amp").engaged == "yes"


def test_operands_are_rounded_to_the_nearest_of_10_mantissa_bits(tmp_path):
    path = freeze(
        lambda: tf.matmul(v1.placeholder("float32", (None, 1), "x"), [[1.0]], name="y"), tmp_path / "m.pb"
    )
    model = read_model(path)
    apply_pass(with_tf32_rounding(model.graph().heavy_ops), model, tmp_path / "rounded.pb")
    x = np.float32([[1.0001], [1 + 2**-10], [-(1 + 0.75 * 2**-10)], [2.0**100], [np.inf]])
    expected = np.float32([[1], [1 + 2**-10], [-(1 + 2**-10)], [2.0**100], [np.inf]])
    np.testing.assert_array_equal(call_frozen(tmp_path / "rounded.pb", x), expected)


@pytest.mark.parametrize("name", ["tf32", "amp"])
def test_compare_shows_what_the_switch_does_to_the_outputs(encoder, name):
    report = slowpath.compare(encoder, switch=name, target="a100", shape=(2, 12, 32))
    assert (report.outputs.verdict, report.speedup, report.time) == ("equal", None, None)
    assert 1e-5 < report.outputs.error < 5e-3
    assert [(each.name, each.basis) for each in report.switches] == [(name, "predicted")]


def test_compare_finds_a_model_that_tf32_would_break(tmp_path):
    path = save(lambda x: (x + 4096) @ tf.eye(8) - 4096, spec(4, 8), tmp_path / "m")
    report = slowpath.compare(path, switch="tf32", target="a100")
    assert (report.outputs.verdict, report.exit_code) == ("different", 1)
    assert slowpath.compare(path, switch="tf32", target="t4").outputs.error == 0
