import os
from dataclasses import replace

import pynvml
import pytest
from support.machines import AVX2, GPU_HOST, pretend_a_driver, with_variables, write_ptxas

from slowpath.hardware import ptxas
from slowpath.hardware.cores import quota_cores
from slowpath.hardware.cuda import mismatches, pair_tested_with
from slowpath.hardware.nvidia import with_gpus
from slowpath.results.machine import Gpu


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


@pytest.mark.parametrize(
    ("groups", "limits", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/pod/app", {"pod/cpu.max": "200000 100000", "pod/app/cpu.max": "400000 100000"}, 2),
        (
            "3:cpu,cpuacct:/docker/abc",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            0.5,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_the_quota_is_the_tightest_of_the_control_groups(tmp_path, groups, limits, expected):
    write(tmp_path / "sys/fs/cgroup", limits)
    assert quota_cores(write(tmp_path, {"proc/self/cgroup": groups})) == expected


def test_a_system_without_control_groups_has_no_quota(tmp_path):
    assert quota_cores(tmp_path) is None


def test_gpus_come_from_the_driver(monkeypatch):
    pretend_a_driver(monkeypatch)
    machine = with_gpus(AVX2)
    assert machine.gpus == (Gpu(name="RTX 4090", compute_capability="8.9", memory_mb=24576),)
    assert (machine.driver, machine.driver_cuda) == ("550.54", "12.4")


def test_without_a_driver_the_bus_still_shows_a_gpu_but_not_its_sound_device(monkeypatch, tmp_path):
    def fail():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)

    monkeypatch.setattr(pynvml, "nvmlInit", fail)
    devices = {
        "gpu": ("0x10de", "0x030200"),
        "sound": ("0x10de", "0x040300"),
        "other": ("0x8086", "0x030000"),
    }
    for name, (vendor, kind) in devices.items():
        write(tmp_path / name, {"vendor": vendor, "class": kind})
    machine = with_gpus(AVX2, tmp_path)
    assert (machine.gpus, machine.gpus_without_driver, machine.driver_error) == ((), 1, "Driver Not Loaded")


@pytest.mark.parametrize(
    ("tensorflow", "flagged", "expected"),
    [
        ("2.11.0", False, "11.2.152"),
        ("2.11.0", True, "11.2.152"),
        ("2.22.0", False, "12.5.82"),
        ("2.22.0", True, "12.8.61"),
    ],
)
def test_ptxas_is_sought_as_that_release_seeks_it(monkeypatch, tmp_path, tensorflow, flagged, expected):
    monkeypatch.setattr(ptxas, "SYSTEM_TOOLKIT", tmp_path / "absent")
    broken = write(tmp_path / "broken", {"ptxas": "not a program"})
    monkeypatch.setenv("PATH", f"{broken}{os.pathsep}{write_ptxas(tmp_path / 'bin', '11.2.152')}")
    write_ptxas(tmp_path / "site/nvidia/cuda_nvcc/bin", "12.5.82")
    write_ptxas(tmp_path / "toolkit/bin", "12.8.61")
    flags = f"--xla_gpu_cuda_data_dir={tmp_path / 'toolkit'}" if flagged else ""
    machine = with_variables(replace(AVX2, tensorflow=tensorflow), XLA_FLAGS=flags)
    assert ptxas.with_ptxas(machine, str(tmp_path / "site")).ptxas == expected


def test_tested_pairs_go_by_release_and_admit_doubt():
    assert str(pair_tested_with("2.10.1")) == "CUDA 11.2 and cuDNN 8.1"
    assert "unconfirmed" in str(pair_tested_with("2.20.0-rc0"))
    assert pair_tested_with("3.0.0") is None


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"cuda": "12.8", "cudnn": "9.10.2"}, []),
        ({"cuda": None, "cudnn": None}, []),
        ({"cudnn": "9.1.0"}, ["cuDNN 9.1.0 is older"]),
        ({"cuda": "13.0"}, ["CUDA 13.0 is a later major version"]),
        ({"gpus": (Gpu(name="RTX 5090", compute_capability="12.0"),) * 2}, ["came with CUDA 12.8"]),
    ],
)
def test_libraries_are_held_against_the_tested_pair_and_the_gpu(changes, expected):
    sentences = list(mismatches(replace(GPU_HOST, **changes)))
    assert all(part in sentence for part, sentence in zip(expected, sentences, strict=True))
