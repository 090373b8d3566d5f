"""This machine's GPU as a device for a .tflite. A software adapter is never one."""

from __future__ import annotations

from pathlib import Path

from slowpath.backends.litert.accelerator import Adapter, find_adapter
from slowpath.backends.litert.gpu_delegate import GpuDelegate
from slowpath.backends.plans import Variation
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel
from slowpath.passes.gpu.placement import predicted
from slowpath.processes.worker import Worker
from slowpath.results.errors import SlowpathError

NO_CACHE = (("MESA_SHADER_CACHE_DISABLE", "true"),)  # or looking for a GPU would write to the home folder
ON_THE_GPU = ("device", "on the GPU")


def refuse_without_gpu(adapter: Adapter | None) -> Adapter:
    if adapter is None or adapter.is_software:
        raise SlowpathError(
            f"LiteRT has no GPU to use here: {_what_it_has(adapter)}.",
            "Leave out --device, or see what a phone's GPU would take with --target mobile-gpu.",
        )
    return adapter


def name_the_gpu(worker: Worker, scratch: Path) -> None:
    """Before the worker times anything."""
    if "gpu" not in worker.facts:
        worker.facts["gpu"] = refuse_without_gpu(find_adapter(worker, scratch)).name


def on_the_gpu(job: Job, base: LoadedModel) -> Variation | None:
    """For `tune`. Where there is no adapter at all, it is not worth a row."""
    if job.options.device == "cpu" or base.facts["device"] == "gpu":
        return None
    if (
        adapter := GpuDelegate(base.pool.variant(threads=None, xnnpack=None, environment=NO_CACHE)).adapter
    ) is None:
        return None
    rejection = predicted(base.graph).rejection
    objection = f"The accelerator rejects the whole file, as {rejection.reason}." if rejection else ""
    objection = f"There is no GPU here: {_what_it_has(adapter)}." if adapter.is_software else objection
    return Variation(base.pool.variant(device="gpu", xnnpack=None), change=ON_THE_GPU, objection=objection)


def _what_it_has(adapter: Adapter | None) -> str:
    if adapter is None:
        return "its accelerator finds no Vulkan or Metal adapter"
    return f"{adapter.name} is a software adapter, whose times say nothing of a GPU's"
