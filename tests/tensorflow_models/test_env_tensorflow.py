import os
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
import tensorflow as tf
from support.command import noise
from support.machines import pretend_a_driver, rules_in, write_ptxas
from support.tensorflow_models import save, spec

import slowpath
from slowpath.diagnose.environment import add_variable_findings
from slowpath.job import Job

OLD_PYTHON = os.environ.get("SLOWPATH_TEST_OLD_PYTHON") or Path(__file__).parents[2] / ".venv-tf2.15"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(lambda x: x @ noise(64, 64), spec(8, 64), tmp_path_factory.mktemp("env") / "model")


@pytest.fixture
def asking_variables(monkeypatch):
    monkeypatch.setenv("TF_ENABLE_AUTO_MIXED_PRECISION", "1")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")


def test_the_build_is_described_and_a_hidden_gpu_found(monkeypatch, tmp_path):
    pretend_a_driver(monkeypatch, "RTX 5090", (12, 0))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    monkeypatch.setenv("PATH", f"{write_ptxas(tmp_path, '12.5.82')}{os.pathsep}{os.environ['PATH']}")
    report = slowpath.env(ignore="ruy-slow-path")
    machine = report.machine
    assert (machine.tensorflow, machine.keras, machine.onednn) == (tf.__version__, version("keras"), False)
    assert machine.is_cuda_build == tf.test.is_built_with_cuda() == bool(machine.built_cuda)
    assert rules_in(report.findings) == ["gpu-not-visible", *["ptxas-too-old"] * machine.is_cuda_build]
    assert "CUDA_VISIBLE_DEVICES=-1" in report.findings[0].message


@pytest.mark.skipif(not os.path.exists(OLD_PYTHON), reason="no TensorFlow 2.15 environment")
def test_an_old_stack_is_described_with_its_own_tflite():
    report = slowpath.env(python=OLD_PYTHON)
    machine = report.machine
    assert machine.tensorflow.startswith("2.15") and machine.keras.startswith("2.15")
    assert machine.litert == f"TensorFlow Lite {machine.tensorflow}"
    assert all(machine.ruy.forced.values()) and not report.caveats


@pytest.mark.usefixtures("asking_variables")
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"device": "cpu"}, ["ineffective-env-var"]),
        ({"device": "cpu", "static": True}, ["ineffective-env-var"]),
        ({"device": "gpu", "static": True}, ["ineffective-env-var", "tf32-overridden"]),
    ],
)
def test_check_reports_the_variables_that_bear_on_the_device(model, monkeypatch, options, expected):
    pretend_a_driver(monkeypatch)
    report = slowpath.check(model, budget=4, **options)
    assert sorted(rules_in(report.findings)) == expected
    assert "gpu-not-visible" not in rules_in(report.notes)


def test_check_notes_a_gpu_that_was_hidden_on_purpose(model, monkeypatch):
    pretend_a_driver(monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    report = slowpath.check(model, budget=4)
    assert report.exit_code == 0
    assert "gpu-not-visible" in rules_in(report.notes)


@pytest.mark.usefixtures("asking_variables")
def test_variables_go_along_to_a_named_target_but_not_to_a_described_host(model, tmp_path):
    (tmp_path / "host.json").write_text("{}")
    for target, expected in [
        ("a100", ["ineffective-env-var", "tf32-overridden"]),
        (tmp_path / "host.json", []),
    ]:
        job = Job.start("check", model, slowpath.Options(target=target))
        job.report.prediction = SimpleNamespace(target=SimpleNamespace(name="a100", device="gpu"))
        add_variable_findings(job)
        assert sorted(rules_in(job.report.findings)) == expected
