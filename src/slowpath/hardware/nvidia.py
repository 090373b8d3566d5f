"""This machine's NVIDIA GPUs, as the driver's management library reports them."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path

from slowpath.results.machine import Gpu, Machine

NVIDIA_VENDOR, DISPLAY_CLASS = "0x10de", "0x03"


def with_gpus(machine: Machine, pci_devices: Path = Path("/sys/bus/pci/devices")) -> Machine:
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            cuda = pynvml.nvmlSystemGetCudaDriverVersion()
            return replace(
                machine,
                gpus=tuple(map(_gpu, range(pynvml.nvmlDeviceGetCount()))),
                driver=pynvml.nvmlSystemGetDriverVersion(),
                driver_cuda=f"{cuda // 1000}.{cuda % 1000 // 10}",
            )
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        on_bus = sum(map(_is_nvidia_gpu, pci_devices.glob("*")))
        is_absent = error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
        return replace(machine, gpus_without_driver=on_bus, driver_error=None if is_absent else str(error))


def _gpu(index: int) -> Gpu:
    import pynvml

    handle, memory_mb = pynvml.nvmlDeviceGetHandleByIndex(index), None
    with contextlib.suppress(pynvml.NVMLError):  # a partitioned or integrated GPU may not say
        memory_mb = pynvml.nvmlDeviceGetMemoryInfo(handle).total // 2**20
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    return Gpu(
        name=pynvml.nvmlDeviceGetName(handle), compute_capability=f"{major}.{minor}", memory_mb=memory_mb
    )


def _is_nvidia_gpu(device: Path) -> bool:
    try:
        vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
    except OSError:
        return False
    return vendor == NVIDIA_VENDOR and kind.startswith(DISPLAY_CLASS)
