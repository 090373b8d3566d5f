import shlex

import pytest
from support import logs
from support.command import noise, slowpath_command
from support.litert import transposed_conv
from support.logs import rules

import slowpath
from slowpath.formats.litert.model_builder import ModelBuilder


@pytest.fixture
def model(tmp_path):
    """A convolution, and a transposed one with as many FLOPs whose stride XNNPACK refuses."""
    builder = ModelBuilder()
    x, middle = builder.tensor("x", (1, 16, 16, 8)), builder.tensor("stem", (1, 16, 16, 8))
    builder.convolution(
        "CONV_2D", [x, builder.constant(noise(8, 2, 2, 8)), builder.constant(noise(8))], middle
    )
    y = transposed_conv(builder, middle, (1, 16, 16, 8), noise(8, 2, 2, 8), (4, 4), name="decoder/up")
    return builder.write(tmp_path / "my model.tflite", [x], [y])


def traced(model, text):
    model.with_name("phone.log").write_text(text, encoding="utf-8")
    return slowpath.check(model, trace=model.with_name("phone.log"))


def profile(up_ms, up_name="[decoder/up]:1"):
    conv = "Convolution (NHWC, F32) IGEMM"
    return logs.benchmark_log([(conv, f"Delegate/{conv}:0", 1.0), ("TRANSPOSE_CONV", up_name, up_ms)])


@pytest.mark.parametrize("name", ["[decoder/up]:1", "[decoder/up]", "[decoder/…", "[Builtin]:1"])
def test_findings_name_layers_and_shapes(model, name):
    report = traced(model, profile(9.0, name))
    assert [(op.name, op.type) for op in report.ops] == [
        ("decoder/up", "TRANSPOSE_CONV"),
        ("stem", "CONV_2D"),
    ]
    slow, outside = report.findings
    assert (slow.rule, slow.basis, slow.ops, slow.fixable) == (
        "slow-transposed-conv",
        "log",
        ("decoder/up",),
        True,
    )
    assert "[1,16,16,8] to [1,64,64,8]" in slow.message
    assert "11% of the rate" in slow.message
    assert "stride is larger than its kernel" in outside.message
    assert (report.time.ms, report.environment.runtime, report.caveats) == (10, None, [])


def test_the_shapes_can_clear_an_op(model):
    assert "slow-transposed-conv" not in rules(traced(model, profile(1.0)).findings)


def test_a_summary_is_joined_by_type(model):
    report = traced(model, logs.summary_table([("CONV_2D", "", 1.0), ("TRANSPOSE_CONV", "", 9.0)]))
    assert report.findings[0].ops == ("decoder/up",)


def test_other_names_get_a_warning_and_other_ops_an_error(model):
    assert "another model" in traced(model, profile(9.0, "[elsewhere]:1")).caveats[0]
    with pytest.raises(slowpath.SlowpathError, match=r"not a profile of .* TRANSPOSE_CONV"):
        traced(model, logs.benchmark_log())


def test_a_log_without_ops_leaves_the_predictions(model):
    report = traced(model, logs.fit_log())
    assert {finding.basis for finding in report.findings} == {"predicted"}
    assert "no time by op" in report.caveats[0]


def test_the_lines_for_a_phone_can_be_pasted(model):
    lines = slowpath_command("check", model, "--target", "neon", "--threads", 3).stdout.splitlines()
    push, run = (shlex.split(line) for line in lines if line.startswith("  adb"))
    assert push[:3] == ["adb", "push", str(model)]
    assert {f"--graph={push[3]}", "--enable_op_profiling=true", "--num_threads=3"} <= set(run)
    done = slowpath_command(*run[run.index("slowpath") + 1 :], input=profile(9.0))
    assert (done.returncode, "slowpath fix" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("options", "is_shown", "uses_gpu"),
    [
        ({}, False, False),
        ({"target": "t4"}, False, False),
        ({"verbose": True}, True, False),
        ({"target": "arm-fp16"}, True, False),
        ({"target": "mobile-gpu"}, True, True),
    ],
)
def test_those_lines_are_for_phones(model, options, is_shown, uses_gpu):
    caveats = " ".join(slowpath.check(model, static=True, **options).caveats)
    assert ("--num_threads=4" in caveats, "--use_gpu=true" in caveats) == (is_shown, uses_gpu)


def test_a_delegates_refusals_name_the_models_ops(model):
    text = (
        "Following operations are not supported by GPU delegate:\nTRANSPOSE_CONV: Too wide.\n"
        "1 operations will run on the GPU, and the remaining 1 operations will run on the CPU.\n"
    )
    report = traced(model, text)
    [finding] = report.findings
    assert (finding.rule, finding.ops, report.caveats) == ("gpu-delegate-fallback", ("decoder/up",), [])
    assert f"slowpath check {shlex.quote(str(model))} --target mobile-gpu" in finding.message
    assert "has no TILE" in traced(model, text.replace("TRANSPOSE_CONV", "TILE")).findings[0].message


def test_slow_cpu_kernels_are_not_held_against_a_run_on_the_gpu(model):
    assert not traced(model, "Replacing 2 out of 2 node(s) with delegate (TfLiteGpuDelegateV2) node").findings
