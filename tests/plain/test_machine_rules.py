"""The rules' judgement of machines that are only described."""

import io
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console
from support.machines import AVX2, GPU_HOST, NEON, RTX_4090, T4, rules_in, with_variables

from slowpath.diagnose.environment import JUDGES
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Graph, Kind, Op, Quantization, Tensor
from slowpath.report.terminal import print_report
from slowpath.results.machine import RuyTimes
from slowpath.results.report import Report
from slowpath.rules import find_rule
from slowpath.rules.environment import (
    gpu_not_visible,
    ineffective_env_var,
    ptxas_too_old,
    ruy_slow_path,
    tf32_overridden,
)
from slowpath.rules.rule import Evidence

FORCED = {"plain C++": 50.0, "AVX": 2.0, "AVX2": 1.0}


def weight(diagnosis):
    return "finding" if diagnosis.findings else "note" if diagnosis.notes else None


def evidence_for(machine, runtime="tensorflow", device=None, dtype="float32", compiled_in=()):
    scale = Quantization((0.1,), (0,), 0) if dtype == "int8" else None
    x, w, y = (Tensor(name, dtype, (64, 64), quantization=scale) for name in "xwy")
    w.read = lambda: np.zeros((64, 64), dtype)
    product = "FULLY_CONNECTED" if runtime == "litert" else "MatMul"
    op = Op("y", product, Kind.MATMUL, None, dtype, [x, w], [y], None, {"contracted_axis": -1})
    op.compiled_in = compiled_in
    return Evidence(Graph("default", {"x": x}, {"y": y}, [op]), runtime, Shapes(), device, machine=machine)


@pytest.mark.parametrize("name", JUDGES)
def test_a_healthy_machine_or_none_gets_nothing(name):
    assert [weight(JUDGES[name](machine)) for machine in (AVX2, NEON, GPU_HOST)] == [None] * 3
    for runtime in ("tensorflow", "litert"):
        assert weight(find_rule(name).diagnose(evidence_for(None, runtime, "gpu"))) is None


@pytest.mark.parametrize(
    ("value", "tensorflow", "package", "container", "expected"),
    [
        ("1", "2.22.0", "tensorflow 2.22.0", "", "finding"),
        ("1", "1.15.5", "tensorflow-gpu 1.15.5", "", "finding"),
        ("1", "2.6.0", "tensorflow 2.6.0+nv", "21.10-tf2", "finding"),
        ("1", None, None, "", "finding"),
        ("0", "2.22.0", "tensorflow 2.22.0", "", None),
        ("1", "1.15.5", "nvidia-tensorflow 1.15.5+nv23.3", "", None),
        ("1", None, None, "21.10-tf1", None),
    ],
)
def test_the_amp_variable_works_only_in_nvidias_tensorflow_1(value, tensorflow, package, container, expected):
    machine = replace(AVX2, tensorflow=tensorflow, tensorflow_package=package)
    machine = with_variables(
        machine, TF_ENABLE_AUTO_MIXED_PRECISION=value, NVIDIA_TENSORFLOW_VERSION=container
    )
    assert weight(ineffective_env_var.judge(machine)) == expected


@pytest.mark.parametrize(
    ("value", "gpus", "expected"),
    [("0", (), "finding"), ("0", (T4, RTX_4090), "finding"), ("0", (T4,), "note"), ("1", (RTX_4090,), None)],
)
def test_the_tf32_override_matters_unless_no_gpu_has_tf32(value, gpus, expected):
    machine = with_variables(replace(AVX2, gpus=gpus), NVIDIA_TF32_OVERRIDE=value)
    assert weight(tf32_overridden.judge(machine)) == expected


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"variables": {"CUDA_VISIBLE_DEVICES": ""}}, "CUDA_VISIBLE_DEVICES= names no GPU"),
        ({"variables": {"CUDA_VISIBLE_DEVICES": "1,0"}}, "CUDA_VISIBLE_DEVICES=1,0 names no GPU"),
        ({"variables": {"CUDA_VISIBLE_DEVICES": "0"}}, "not known"),
        ({"is_cuda_build": False, "built_cuda": None}, "has no CUDA support"),
        ({"cudnn": None}, "It needs cuDNN 9,"),
        ({"driver_cuda": "11.4"}, "runs CUDA up to 11.4"),
        ({"gpus": (), "gpus_without_driver": 1, "driver_error": "Driver Not Loaded"}, "(Driver Not Loaded)"),
    ],
)
def test_an_unseen_gpu_gets_its_one_cause(changes, cause):
    [finding] = gpu_not_visible.judge(replace(GPU_HOST, tensorflow_gpus=0, **changes)).findings
    [given] = finding.message.splitlines()[1:]
    assert cause in given


@pytest.mark.parametrize("changes", [{"gpus": (), "tensorflow_gpus": 0}, {"tensorflow_gpus": None}])
def test_no_gpu_or_no_tensorflow_is_no_fault(changes):
    assert weight(gpu_not_visible.judge(replace(GPU_HOST, **changes))) is None


@pytest.mark.parametrize(
    ("ptxas", "gpus", "expected"),
    [
        ("11.2.152", (T4, RTX_4090), "finding"),
        ("11.8.89", (RTX_4090,), None),
        ("11.2.152", (T4,), None),
        (None, (RTX_4090,), None),
    ],
)
def test_ptxas_has_to_know_the_newest_gpu(ptxas, gpus, expected):
    assert weight(ptxas_too_old.judge(replace(GPU_HOST, ptxas=ptxas, gpus=gpus))) == expected


@pytest.mark.parametrize(
    ("machine", "value", "kind"),
    [
        *((AVX2, value, None) for value in ("0", "20", "0x31", "100")),
        *((AVX2, value, "plain") for value in ("1", "0x1", " 1", "81", "101")),
        *((AVX2, value, "crash") for value in ("40", "0x71", "2", "", "avx2", "fffffffff")),
        (AVX2, "10", "narrow"),
        (NEON, "10", None),
        (NEON, "20", "crash"),
        (replace(AVX2, architecture="riscv64"), "1", None),
    ],
)
def test_ruy_paths_is_read_as_ruy_reads_it(machine, value, kind):
    fault = ruy_slow_path.find_fault(with_variables(machine, RUY_PATHS=value))
    assert (fault and fault.kind) == kind


@pytest.mark.parametrize(
    ("value", "ms", "detected_ms", "forced", "yardstick", "advice"),
    [
        ("0", 3.0, 3.0, FORCED, {}, None),
        ("1", 45.0, 1.0, FORCED, {}, "Unset it"),
        ("0", 45.0, 45.0, FORCED, {}, "Set RUY_PATHS=0x20"),
        ("40", None, 1.0, FORCED, {}, "AVX-512 path, which crashes"),
        ("0", 45.0, 45.0, dict.fromkeys(FORCED), FORCED, "use a current ai-edge-litert"),
        ("1", 1.5, 1.5, dict.fromkeys(FORCED, 1.5), FORCED, None),  # a fast build that ignores the variable
        ("0", 45.0, 45.0, dict.fromkeys(FORCED, 45.0), dict.fromkeys(FORCED, 45.0), None),  # no telling
    ],
)
def test_the_clock_decides_ruys_path(value, ms, detected_ms, forced, yardstick, advice):
    times = RuyTimes(ms=ms, detected_ms=detected_ms, forced=forced, yardstick=yardstick)
    findings = ruy_slow_path.judge(with_variables(replace(AVX2, ruy=times), RUY_PATHS=value)).findings
    assert [(each.basis, advice in each.message) for each in findings] == [("measured", True)] * bool(advice)


@pytest.mark.parametrize(
    ("model", "findings", "notes"),
    [
        ({"device": "gpu"}, ["ineffective-env-var", "tf32-overridden"], ["ptxas-too-old"]),
        ({"device": "gpu", "dtype": "float16", "compiled_in": ("f",)}, ["ptxas-too-old"], []),
        ({"device": "cpu"}, ["gpu-not-visible", "ineffective-env-var"], []),
        ({"runtime": "litert", "device": "cpu"}, [], []),
        ({"runtime": "litert", "device": "cpu", "dtype": "int8"}, [], ["ruy-slow-path"]),
    ],
)
def test_a_model_hears_only_what_bears_on_it(model, findings, notes):
    variables = {"TF_ENABLE_AUTO_MIXED_PRECISION": "1", "NVIDIA_TF32_OVERRIDE": "0", "RUY_PATHS": "1"}
    machine = replace(GPU_HOST, tensorflow_gpus=0, ptxas="11.2.152", variables=variables)
    diagnoses = [find_rule(name).diagnose(evidence_for(machine, **model)) for name in JUDGES]
    assert rules_in(each for diagnosis in diagnoses for each in diagnosis.findings) == findings
    assert rules_in(each for diagnosis in diagnoses for each in diagnosis.notes) == notes


def test_on_arm_ruy_runs_float_models_too():
    evidence = evidence_for(with_variables(NEON, RUY_PATHS="1"), "litert")
    assert weight(ruy_slow_path.detect(evidence)) == "note"


def test_a_gpu_host_reads_well():
    cores = {"cores": 64, "affinity_cores": 16, "quota_cores": 3.5, "usable_cores": 4}
    console = Console(file=io.StringIO())
    print_report(Report("env", "", machine=replace(GPU_HOST, gpus=(RTX_4090,) * 2, **cores)), console)
    for part in (
        "4 usable cores of 64 (affinity to 16, a container quota of 3.5)",
        "2 x RTX 4090, compute capability 8.9",
        "12.5, cuDNN 9.3.0; tested with CUDA 12.5 and cuDNN 9.3",
    ):
        assert part in console.file.getvalue()
