"""The terminal report of `env`."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table

from slowpath.hardware.cuda import pair_tested_with
from slowpath.hardware.ruy import is_plain
from slowpath.report.pieces import indented, plain
from slowpath.results.machine import Machine, RuyTimes
from slowpath.results.report import Report
from slowpath.results.wording import count, milliseconds, release_of

# Those that decide which kernels the runtimes pick. The JSON has them all.
NOTABLE_FEATURES = (
    *("avx", "avx2", "fma", "avx_vnni", "avx_ne_convert", "avx512f", "avx512_vnni", "avx512_bf16"),
    *(
        "avx512_fp16",
        "amx_int8",
        "amx_bf16",
        "amx_fp16",
        "asimd",
        "asimdhp",
        "asimddp",
        "i8mm",
        "bf16",
        "sve",
    ),
)
FIRST_WITH_KERAS_APART = (2, 6)


def machine_sections(report: Report) -> Iterator[Iterator[RenderableType]]:
    if report.command == "env" and report.machine:
        yield _description(report, report.machine)


def _description(report: Report, machine: Machine) -> Iterator[RenderableType]:
    env = report.environment
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for title, text in machine_rows(machine).items():
        if text:
            table.add_row(plain(title, "bold"), plain(text))
    yield plain(env.interpreter or "", "bold") + plain(f"   Python {env.python}, {env.platform}")
    yield indented(table)


def machine_rows(machine: Machine) -> dict[str, str]:
    return {
        "Processor": f"{machine.processor}, {_cores(machine)}",
        "Features": " ".join(name for name in NOTABLE_FEATURES if name in machine.features),
        "GPU": _gpus(machine),
        "Driver": f"{machine.driver}, for CUDA up to {machine.driver_cuda}" if machine.driver else "",
        "TensorFlow": _tensorflow(machine),
        "Keras": _keras(machine),
        "CUDA": _cuda(machine),
        "ptxas": f"{machine.ptxas} at {machine.ptxas_path}" if machine.ptxas else "not found",
        "LiteRT": (machine.litert or "not available").removeprefix("LiteRT "),
        "Ruy": _ruy(machine.ruy) if machine.ruy else "",
        "Variables": " ".join(f"{name}={shlex.quote(value)}" for name, value in machine.variables.items()),
    }


def _cores(machine: Machine) -> str:
    limits = [f"affinity to {machine.affinity_cores}"] if machine.affinity_cores != machine.cores else []
    limits += [f"a container quota of {machine.quota_cores:g}"] if machine.quota_cores else []
    usable = count(machine.usable_cores or 1, "usable core")
    return f"{usable} of {machine.cores} ({', '.join(limits)})" if limits else usable


def _gpus(machine: Machine) -> str:
    lines = [
        (f"{number} x " if number > 1 else "")
        + f"{gpu.name}, compute capability {gpu.compute_capability}"
        + (f", {gpu.memory_mb / 1024:.0f} GB" if gpu.memory_mb else "")
        for gpu, number in Counter(machine.gpus).items()
    ]
    if machine.gpus_without_driver:
        lines.append(
            f"{count(machine.gpus_without_driver, 'NVIDIA GPU')} on the PCI bus, with no working driver"
        )
    why = f" ({machine.driver_error})" if machine.driver_error else ""
    return ("\n".join(lines) or "no NVIDIA GPU found") + why


def _tensorflow(machine: Machine) -> str:
    if not machine.tensorflow:
        return "not available"
    package = machine.tensorflow_package or ""
    is_stock = package in ("", f"tensorflow {machine.tensorflow}")
    name = machine.tensorflow + ("" if is_stock else f" ({package.removesuffix(' ' + machine.tensorflow)})")
    build = "built with CUDA" if machine.is_cuda_build else "built without CUDA"
    gpus = count(machine.tensorflow_gpus, "GPU") if machine.tensorflow_gpus else "no GPU"
    onednn = {True: "on", False: "off", None: "unknown"}[machine.onednn]
    return f"{name}, {build}, sees {gpus}, oneDNN {onednn}"


def _keras(machine: Machine) -> str:
    is_built_in = machine.tensorflow and release_of(machine.tensorflow) < FIRST_WITH_KERAS_APART
    parts = [
        machine.keras,
        machine.tf_keras and f"tf-keras {machine.tf_keras}",
        "tf.keras, as part of TensorFlow" if is_built_in else None,
    ]
    return ", ".join(filter(None, parts)) or "not available"


def _cuda(machine: Machine) -> str:
    if not machine.built_cuda:
        return ""
    found = f"{machine.cuda or 'not found'}, cuDNN {machine.cudnn or 'not found'}"
    if pair := pair_tested_with(machine.tensorflow or ""):
        return f"{found}; tested with {pair}"
    return f"{found}; built with CUDA {machine.built_cuda} and cuDNN {machine.built_cudnn}"


def _ruy(times: RuyTimes) -> str:
    def shown(ms: float | None) -> str:
        return "fails" if ms is None else milliseconds(ms)

    forced = ", ".join(f"{name} {shown(ms)}" for name, ms in times.forced.items())
    if times.ms is None:
        return f"fails on an int8 product\nms when forced: {forced}"
    path = {True: "plain C++ path", False: "a vector path", None: "path unknown"}[is_plain(times.ms, times)]
    return f"{path}: {shown(times.ms)} ms for an int8 product\nms when forced: {forced}"
