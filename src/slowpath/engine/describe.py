"""Where and on what a model is measured, for its report."""

from __future__ import annotations

import os
import platform

from slowpath.hardware.processor import this_processor
from slowpath.hardware.variables import speed_variables
from slowpath.job import Job
from slowpath.measure.loaded import PerOpBenchmark, Subject


def describe_run(job: Job, subject: Subject, mention_version: bool = True) -> None:
    """Fills in the report's environment, and the caveats that go with it."""
    report = job.report
    environment, facts, processor = report.environment, subject.facts, this_processor()
    environment.runtime, environment.runtime_version = facts["runtime"], facts["version"]
    environment.python, environment.interpreter = facts["python"], subject.pool.settings.interpreter
    environment.device, environment.threads = facts["device"], facts["threads"]
    environment.gpu = facts.get("gpu")
    environment.processor, environment.instruction_set = processor.name, processor.instruction_set
    environment.platform = f"{platform.system()} {platform.machine()}"
    environment.variables = speed_variables()
    environment.variables |= subject.pool.settings.variables
    if isinstance(subject, PerOpBenchmark):
        environment.inputs = "generated"
        job.caveat(
            f"The whole model cannot run here: {subject.cause}. "
            "Its heavy ops were run in isolation, and times and shares cover only those."
        )
    else:
        environment.inputs = os.fspath(
            subject.pool.options.inputs or ("given" if subject.workload.given else "generated")
        )
        environment.shapes = {name: list(shape) for name, shape in subject.workload.shapes.items()}
        environment.dtypes = {name: tensor.dtype for name, tensor in subject.graph.inputs.items()}
        job.caveat(*subject.workload.caveats)
    if subject.pool.host:
        environment.in_process = True
        job.caveat("It was measured inside the running process, with that process's settings.")
        if facts.get("tf32") and report.command in ("fix", "cast", "compare"):
            job.caveat("TF32 is on here, and can make equal models differ: turn it off for a close check.")
    job.caveat(*subject.pool.backend.caveats(job, facts["version"] if mention_version else None))
