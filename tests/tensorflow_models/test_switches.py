"""`compare` and the XLA rules from end to end. Two timed calls give no verdict, so no race is repeated."""

import subprocess
import sys

import pytest
import tensorflow as tf
from support.command import json_report, noise, relative_error, slowpath_command
from support.tensorflow_models import call, freeze, save, spec, v1

import slowpath


def separable(path, batch=None, compiled=False):
    kernels = [tf.Variable(noise(3, 3, 32, 1) / 3), tf.Variable(noise(1, 1, 32, 64) / 6)]

    def run(x):
        y = tf.nn.relu(v1.nn.depthwise_conv2d_native(x, kernels[0], [1] * 4, "SAME", name="spatial"))
        return tf.nn.conv2d(y, kernels[1], 1, "SAME", name="pointwise")

    return save(
        tf.function(run, jit_compile=compiled or None), spec(batch, 24, 24, 32), path, kernels=kernels
    )


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return separable(tmp_path_factory.mktemp("plain") / "m")


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return separable(tmp_path_factory.mktemp("compiled") / "m", compiled=True)


def xla_rewrites(report):
    """What follows them, a cleanup or a warm-up file, depends on which wins on this machine."""
    return [each for each in report.rewrites if each.name not in ("needless-ops", "warm-up-file")]


def backends(side, kind):
    return {(op.name, op.backend) for op in side.ops if op.type == kind}


@pytest.mark.parametrize("model", ["plain", "compiled"])
def test_xla_is_off_on_one_side_and_names_the_users_ops_on_the_other(request, model):
    report = slowpath.compare(request.getfixturevalue(model), switch="xla", runs=2)
    off, on = report.sides
    assert "xla" not in {op.backend for op in off.ops}
    assert backends(on, "DepthwiseConv2dNative") == {("spatial", "xla")}
    assert (report.switches[0].engaged, report.outputs.verdict) == ("yes", "equal")


def test_a_frozen_graph_is_auto_clustered(tmp_path):
    def build():
        y = v1.placeholder("float32", (None, 64), "x")
        for seed in range(4):
            y = tf.tanh(y @ (noise(64, 64, seed=seed) / 8))

    path = freeze(build, tmp_path / "m.pb")
    report = slowpath.compare(path, switch="xla", runs=2)
    assert (report.switches[0].engaged, report.outputs.verdict) == ("yes", "equal")


def test_a_side_that_crashes_is_a_result(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")

    def uneven_strides(x):  # without oneDNN, only XLA has a kernel for these
        return v1.nn.depthwise_conv2d_native(x, noise(3, 3, 2, 1), [1, 1, 2, 1], "SAME")

    path = save(tf.function(uneven_strides, jit_compile=True), spec(1, 8, 8, 2), tmp_path / "m")
    done = slowpath_command("compare", path, "--switch", "xla", "--runs", 2)
    assert done.returncode == 1
    assert "crashes with XLA off" in done.stdout
    report = slowpath.fix(path, output=tmp_path / "out", keep_slower=True, runs=2)
    assert [(each.name, each.kept) for each in xla_rewrites(report)] == [
        ("leave-xla", False),
        ("depthwise-as-sums", True),
    ]
    assert any("--xla_cpu_compilation_enabled" in caveat for caveat in report.caveats)


def test_onednn_is_read_from_the_trace(plain):
    off, on = slowpath.compare(plain, switch="onednn", runs=2).sides
    assert [backends(side, "Conv2D") for side in (off, on)] == [
        {("pointwise", "tensorflow")},
        {("pointwise", "onednn")},
    ]


def test_a_saved_model_against_its_tflite(plain, tmp_path):
    (tmp_path / "m.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(plain)).convert())
    code, report = json_report(
        "compare", plain, tmp_path / "m.tflite", "--runs", 2, "--repro", tmp_path / "bug"
    )
    assert (code, report["outputs"]["verdict"]) == (0, "equal")
    assert [side["runtime"] for side in report["sides"]] == ["TensorFlow", "LiteRT"]
    assert (tmp_path / "bug/report.md").read_text().count(" ms\n") >= 1


@pytest.mark.parametrize("switch", ["litert", "quantization", "mixed-float16", "mixed_bfloat16"])
def test_switches_that_make_their_other_side(plain, switch):
    report = slowpath.compare(plain, switch=switch, runs=2, shape=(2, 24, 24, 32))
    assert report.switches[0].engaged in ("yes", "partly")
    assert report.outputs.verdict == "equal"
    assert (report.outputs.error > 1e-5) == (switch != "litert")


def test_a_free_dimension_under_xla_and_a_reproduction(compiled, tmp_path):
    report = slowpath.check(compiled, runs=2, repro=tmp_path / "bug")
    [recompiles] = [each for each in report.findings + report.notes if each.rule == "xla-recompiles"]
    assert (recompiles.basis, report.switches[0].engaged) == ("measured", "yes")
    printed = subprocess.check_output([sys.executable, tmp_path / "bug/repro.py"], text=True)
    assert [line.partition(":")[0].split()[-2] for line in printed.splitlines()] == ["with", "without"]


def test_static_findings(compiled, tmp_path):
    fixed = separable(tmp_path / "m", batch=2, compiled=True)
    rules = [{each.rule for each in slowpath.check(path, static=True).findings} for path in (compiled, fixed)]
    assert rules == [{"slow-under-xla", "xla-recompiles"}, {"slow-under-xla"}]


def test_fix_keeps_one_of_the_two_rewrites(compiled, tmp_path):
    report = slowpath.fix(compiled, output=tmp_path / "out", keep_slower=True, runs=2)
    assert [each.name for each in xla_rewrites(report)] == ["leave-xla", "depthwise-as-sums"]
    assert [each.outputs.verdict for each in xla_rewrites(report) if each.kept] == ["equal"]
    x = noise(5, 24, 24, 32)
    assert relative_error(call(compiled, x), call(tmp_path / "out", x)) < 1e-5


def test_mixed_precision_with_no_op_to_narrow_does_not_engage(tmp_path):
    path = save(lambda x: tf.tanh(x) + 1, spec(4, 8), tmp_path / "m")
    report = slowpath.compare(path, switch="mixed-float16", runs=2)
    assert (report.switches[0].engaged, report.outputs.verdict) == ("no", "equal")
