"""Machines that are not here."""

from dataclasses import replace
from types import SimpleNamespace

import pynvml

from slowpath.results.machine import Gpu, Machine

T4, RTX_4090 = Gpu(name="Tesla T4", compute_capability="7.5"), Gpu(name="RTX 4090", compute_capability="8.9")
AVX2 = Machine(processor="Some x86", architecture="x86_64", features=("avx", "avx2", "fma"))
NEON = Machine(processor="Some Arm", architecture="aarch64", features=("asimd",))
GPU_HOST = replace(
    AVX2,
    gpus=(RTX_4090,),
    driver="550.54",
    driver_cuda="12.4",
    tensorflow="2.18.0",
    tensorflow_gpus=1,
    is_cuda_build=True,
    cuda="12.5",
    cudnn="9.3.0",
    built_cuda="12.5.1",
    built_cudnn="9",
    ptxas="12.5.82",
    ptxas_path="/usr/bin/ptxas",
)


def with_variables(machine, **variables):
    return replace(machine, variables=variables)


def rules_in(findings):
    return [finding.rule for finding in findings]


def pretend_a_driver(monkeypatch, name="RTX 4090", capability=(8, 9)):
    """NVML's answers for one GPU. TensorFlow, in its own process, is not fooled."""
    answers = {
        "nvmlInit": None,
        "nvmlShutdown": None,
        "nvmlSystemGetCudaDriverVersion": 12040,
        "nvmlSystemGetDriverVersion": "550.54",
        "nvmlDeviceGetCount": 1,
        "nvmlDeviceGetHandleByIndex": object(),
        "nvmlDeviceGetName": name,
        "nvmlDeviceGetCudaComputeCapability": capability,
        "nvmlDeviceGetMemoryInfo": SimpleNamespace(total=24 * 2**30),
    }
    for function, answer in answers.items():
        monkeypatch.setattr(pynvml, function, lambda *_, answer=answer: answer)


def write_ptxas(folder, version):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ptxas").write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release x, V{version}'\n")
    (folder / "ptxas").chmod(0o755)
    return folder
