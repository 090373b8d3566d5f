"""`env`: this machine, its runtimes, and the settings that do nothing or do harm."""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from slowpath.backends.litert.ruy import time_ruy
from slowpath.backends.tensorflow.machine import with_tensorflow
from slowpath.diagnose.environment import examined
from slowpath.hardware.cuda import mismatches
from slowpath.hardware.processor import this_processor
from slowpath.hardware.ptxas import with_ptxas
from slowpath.hardware.this_machine import this_machine
from slowpath.hardware.variables import speed_variables
from slowpath.job import Job
from slowpath.measure.loaded import Subject
from slowpath.measure.pool import WorkerPool, open_pool
from slowpath.processes.packages import installed_in
from slowpath.processes.worker import Worker
from slowpath.results.errors import CannotRun, SlowpathError
from slowpath.results.machine import Machine
from slowpath.results.options import Options
from slowpath.results.report import Environment, Report
from slowpath.results.wording import count
from slowpath.rules import rules_except
from slowpath.rules.environment import (
    gpu_not_visible,
    ineffective_env_var,
    ptxas_too_old,
    ruy_slow_path,
    tf32_overridden,
)
from slowpath.rules.rule import Evidence

# The rules that can judge a machine without a model, the costliest faults first.
JUDGES = {
    rule.NAME: rule.judge
    for rule in (gpu_not_visible, ruy_slow_path, ineffective_env_var, tf32_overridden, ptxas_too_old)
}


def env(**options: Any) -> Report:
    """Describe this machine and the runtimes of one interpreter, in the report's `machine`, and judge them.

    `options` are the fields of `slowpath.Options`, of which `python` and `ignore` matter here.
    A missing or broken runtime is reported, while a bad interpreter raises `SlowpathError`.
    """
    chosen, report = Options(**options), Report("env", "")
    wanted = {rule.name for rule in rules_except(chosen.ignore)}
    with open_pool(chosen, "litert") as pool:  # any of the runtimes can stand in for LiteRT
        interpreter, installed = pool.settings.interpreter, installed_in(pool.settings.interpreter)
        versions = installed.versions
        machine = replace(this_machine(), keras=versions.get("keras"), tf_keras=versions.get("tf-keras"))
        if installed.has("tensorflow"):
            pool.say("Asking TensorFlow")
            with closing(Worker(replace(pool.settings, runtime="tensorflow"))) as worker:
                machine = with_tensorflow(machine, worker, report.caveats.append)
        else:
            machine = with_ptxas(machine, None)
        if installed.has("litert"):
            machine = _with_litert(machine, pool, report, is_timed=ruy_slow_path.NAME in wanted)
    report.machine, report.environment = machine, _environment(machine, interpreter, installed.python)
    for diagnosis in (judge(machine) for name, judge in JUDGES.items() if name in wanted):
        report.findings += diagnosis.findings
        report.notes += diagnosis.notes
    report.caveats += [*mismatches(machine), *_throttling(machine)]
    return report


def add_environment_findings(job: Job, subject: Subject | None = None) -> None:
    """After the model's own diagnosis. Without a subject, nothing is run."""
    evidence = replace(job.static_evidence(), machine=this_machine())
    _add(job, examined(job, subject, evidence) if subject else evidence, list(JUDGES))


def add_variable_findings(job: Job) -> None:
    """For --target. This shell's variables may go along to a named device; a described host has its own."""
    report = job.report
    if report.prediction is None or os.path.isfile(job.options.target or ""):
        return
    target, names = report.prediction.target, [ineffective_env_var.NAME]
    if not any(switch.name == "tf32" and switch.engaged == "no" for switch in report.switches):
        names.append(tf32_overridden.NAME)
    machine = Machine(processor=target.name, variables=speed_variables())
    _add(job, replace(job.static_evidence(), device=target.device, machine=machine), names)


@contextmanager
def explaining_failure(job: Job) -> Iterator[None]:
    """The environment can be why a worker crashed, so the static report on the error includes it."""
    try:
        yield
    except CannotRun as error:
        if error.report is job.report:
            add_environment_findings(job)
        raise


def _add(job: Job, evidence: Evidence, names: list[str]) -> None:
    report = job.report
    said = {each.rule for each in (*report.findings, *report.notes)}
    for diagnosis in (rule.detect(evidence) for rule in job.rules if rule.name in set(names) - said):
        report.findings[:0] = diagnosis.findings  # first, as they may be the cause of the others
        report.notes += diagnosis.notes


def _with_litert(machine: Machine, pool: WorkerPool, report: Report, is_timed: bool) -> Machine:
    pool = pool.variant(xnnpack=False, threads=1)
    try:
        machine = replace(machine, litert="{runtime} {version}".format(**pool.facts))
        return replace(machine, ruy=time_ruy(pool, machine)) if is_timed else machine
    except SlowpathError as error:
        report.caveats.append(f"LiteRT could not be examined in full. {error}")
        return machine


def _environment(machine: Machine, interpreter: str, python: str) -> Environment:
    return Environment(
        slowpath=version("slowpath"),
        runtime="TensorFlow" if machine.tensorflow else None,
        runtime_version=machine.tensorflow,
        python=python,
        interpreter=interpreter,
        platform=f"{platform.system()} {machine.architecture}",
        processor=machine.processor,
        instruction_set=this_processor().instruction_set,
        device="gpu" if machine.tensorflow_gpus else "cpu",
        threads=machine.usable_cores,
        variables=machine.variables,
    )


def _throttling(machine: Machine) -> list[str]:
    usable, seen = machine.usable_cores or 1, machine.affinity_cores or 1
    if not machine.tensorflow or usable >= seen or "TF_NUM_INTRAOP_THREADS" in machine.variables:
        return []
    return [
        f"TensorFlow starts a thread for each of {seen} cores, and the container's quota pays for "
        f"{count(usable, 'core')}. Try TF_NUM_INTRAOP_THREADS={usable}."
    ]
