"""`env` in an interpreter that has LiteRT and no TensorFlow, and ruy's part in `check`."""

import json
import os
import platform
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from support.command import QUICK, json_report, slowpath_command
from support.litert import integers
from support.machines import rules_in

import slowpath
from slowpath.formats.litert.model_builder import ModelBuilder

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="elsewhere ruy runs float ops too")


def make_environment(folder, packages=()):
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    for pattern in packages:
        for source in Path(np.__file__).parents[1].glob(pattern):
            (site / source.name).symlink_to(source)
    return folder, site


@pytest.fixture(scope="module")
def litert_only(tmp_path_factory):
    return make_environment(tmp_path_factory.mktemp("litert"), ["numpy*", "ai_edge_litert*"])[0]


@pytest.fixture(scope="module")
def ruy_bound(tmp_path_factory):
    """XNNPACK refuses a stride that is larger than the kernel."""
    builder, shape = ModelBuilder(), (1, 64, 64, 64)
    x, y = builder.tensor("x", (1, 16, 16, 64), "int8", 1.0), builder.tensor("y", shape, "int8", 1000.0)
    inputs = [builder.constant(integers(*shape)), builder.constant(np.ones((64, 3, 3, 64), np.int8), 1.0), x]
    builder.convolution("TRANSPOSE_CONV", inputs, y, strides=(4, 4))
    return builder.write(tmp_path_factory.mktemp("ruy") / "int8.tflite", [x], [y])


def test_a_healthy_machine_is_described_without_its_secrets(litert_only, monkeypatch):
    monkeypatch.setenv("TF_VAR_password", "hunter2")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    code, report = json_report("env", "--python", litert_only)
    machine = report["machine"]
    assert (code, report["findings"], report["caveats"]) == (0, [], [])
    assert machine["tensorflow"] is None and machine["litert"].startswith("LiteRT ")
    assert machine["features"] and 1 <= machine["usable_cores"] <= os.cpu_count()
    assert len(machine["ruy"]["forced"]) > 1 and all(machine["ruy"]["forced"].values())
    assert machine["variables"]["OMP_NUM_THREADS"] == "3"
    assert "hunter2" not in json.dumps(report)


@pytest.mark.parametrize(("value", "words"), [("1", "plain C++ path"), ("avx2", "fails in ruy")])
def test_a_forced_path_is_caught_by_running_it(litert_only, monkeypatch, value, words):
    monkeypatch.setenv("RUY_PATHS", value)
    done = slowpath_command("env", "--python", litert_only)
    assert done.returncode == 1
    assert words in done.stdout.partition("ruy-slow-path (measured)")[2]


def test_variables_are_judged_with_nothing_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_ENABLE_AUTO_MIXED_PRECISION", "1")
    monkeypatch.setenv("RUY_PATHS", "1")
    bare, _ = make_environment(tmp_path)
    report = slowpath.env(python=bare)
    assert (report.exit_code, report.machine.litert) == (1, None)
    assert rules_in(report.findings) == ["ruy-slow-path", "ineffective-env-var"]
    assert {finding.basis for finding in report.findings} == {"predicted"}
    assert rules_in(slowpath.env(python=bare, ignore="ruy-slow-path").findings) == ["ineffective-env-var"]


def test_a_broken_tensorflow_is_reported_and_the_rest_still_described(tmp_path):
    folder, site = make_environment(tmp_path, ["numpy*", "ai_edge_litert*"])
    (site / "tensorflow.py").write_text("raise ImportError('libfoo.so is missing')")
    report = slowpath.env(python=folder, ignore="ruy-slow-path")
    assert (report.machine.tensorflow, report.machine.ruy) == (None, None)
    assert "libfoo.so is missing" in report.caveats[0]
    assert report.machine.litert


@pytest.mark.skipif(sys.platform != "linux", reason="needs sched_setaffinity")
def test_usable_cores_follow_the_affinity(tmp_path):
    one_core = {min(os.sched_getaffinity(0))}
    bare, _ = make_environment(tmp_path)
    _, report = json_report("env", "--python", bare, preexec_fn=lambda: os.sched_setaffinity(0, one_core))
    assert report["machine"]["usable_cores"] == 1


@pytest.mark.parametrize("flags", [("--python", "/bin/ls"), ("--python", "absent"), ("--ignore", "ruy")])
def test_bad_options_are_errors(flags):
    code, report = json_report("env", *flags)
    assert code == 2
    assert flags[1] in report["error"]["message"]


def test_check_blames_ruy_only_while_it_is_forced(ruy_bound, monkeypatch):
    healthy = slowpath.check(ruy_bound, budget=8)
    assert "ruy-slow-path" not in rules_in([*healthy.findings, *healthy.notes])
    monkeypatch.setenv("RUY_PATHS", "1")
    for static, basis in ((False, "measured"), (True, "predicted")):
        finding = slowpath.check(ruy_bound, static=static, budget=8).findings[0]
        assert (finding.rule, finding.basis, finding.ops) == ("ruy-slow-path", basis, ("y",))
    assert "ruy-slow-path" not in rules_in(
        slowpath.check(ruy_bound, static=True, ignore="ruy-slow-path").findings
    )


@on_x86
@pytest.mark.parametrize("static", [False, True])
def test_check_does_not_blame_ruy_for_a_float_model(slow_tflite, monkeypatch, static):
    monkeypatch.setenv("RUY_PATHS", "1")
    monkeypatch.setenv("TF_ENABLE_AUTO_MIXED_PRECISION", "1")
    report = slowpath.check(slow_tflite, static=static, budget=8)
    assert not {"ruy-slow-path", "ineffective-env-var"} & set(rules_in([*report.findings, *report.notes]))


def test_a_crash_in_ruy_comes_with_its_cause(ruy_bound, monkeypatch):
    monkeypatch.setenv("RUY_PATHS", "2")
    code, report = json_report("check", ruy_bound, *QUICK)
    assert code == 2
    assert report["findings"][0]["rule"] == "ruy-slow-path"
