"""Where and on what a model is measured, for its report."""

from __future__ import annotations

import os
import platform

from slowpath.formats.model import Model
from slowpath.hardware.processor import this_processor
from slowpath.hardware.variables import speed_variables
from slowpath.measure.loaded import PerOpBenchmark, Subject
from slowpath.results.report import Report
from slowpath.results.wording import release_of

PHONE_CAVEAT = "A verdict from this processor tells little about a phone: time the file there too."


def describe_run(report: Report, model: Model, subject: Subject, mention_version: bool) -> list[str]:
    """Fills in the report's environment, and returns the caveats that go with it."""
    caveats = []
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
        caveats.append(
            f"The whole model cannot run here: {subject.cause}. "
            "Its heavy ops were run cut out alone, and times and shares cover only those."
        )
    else:
        environment.inputs = os.fspath(
            subject.pool.options.inputs or ("given" if subject.workload.given else "generated")
        )
        environment.shapes = {name: list(shape) for name, shape in subject.workload.shapes.items()}
        environment.dtypes = {name: tensor.dtype for name, tensor in subject.graph.inputs.items()}
        for sentence in subject.workload.caveats:
            caveats.append(sentence)
    if model.host:
        environment.in_process = True
        caveats.append("It was measured inside the running process, with that process's settings.")
        if facts.get("tf32") and report.command in ("fix", "cast", "compare"):
            caveats.append(
                "TF32 is on here, and can make equal models differ: turn it off for a close check."
            )
    saved_by = model.saved_by
    is_tensorflow = subject.model.runtime == "tensorflow"
    if (
        mention_version
        and is_tensorflow
        and saved_by
        and release_of(saved_by) != release_of(facts["version"])
    ):
        caveats.append(
            f"TensorFlow {saved_by} saved this model, and {facts['version']} measured it. "
            "A slowdown belongs to a version: --python measures on yours."
        )
    if model.runtime == "litert":
        caveats.append(PHONE_CAVEAT)
    return caveats
