"""What TensorFlow adds to the description of a machine."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from slowpath.hardware.ptxas import with_ptxas
from slowpath.processes.worker import Worker
from slowpath.results.errors import SlowpathError
from slowpath.results.machine import Machine


def with_tensorflow(machine: Machine, worker: Worker, caveat: Callable[[str], None]) -> Machine:
    """A broken installation is a fact about the machine: it gives a caveat, and what was learned so far."""
    site_packages = None
    try:
        facts = worker.job("tensorflow.build", "describe", "describing its build")
        site_packages = facts.pop("site_packages")
        machine = replace(machine, **facts)
        if machine.is_cuda_build:
            machine = replace(
                machine, **worker.job("tensorflow.build", "cuda_libraries", "loading CUDA and cuDNN")
            )
    except SlowpathError as error:
        caveat(f"TensorFlow could not be examined in full. {error}")
    return with_ptxas(machine, site_packages)
