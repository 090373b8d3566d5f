"""What `check` says of the environment, which is only what could bear on its model."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from slowpath.backends.litert.ruy import time_ruy, with_mask
from slowpath.diagnose.findings import static_evidence
from slowpath.engine.evaluator import Evaluator
from slowpath.hardware.ruy import PLAIN, paths_of, vector_times
from slowpath.hardware.this_machine import this_machine
from slowpath.hardware.variables import speed_variables
from slowpath.job import Job
from slowpath.results.errors import CannotRun
from slowpath.results.findings import FINDING_SHARE
from slowpath.results.machine import Machine
from slowpath.results.measurements import Speedup
from slowpath.rules import rules_of
from slowpath.rules.environment import (
    gpu_not_visible,
    ineffective_env_var,
    ptxas_too_old,
    ruy_slow_path,
    tf32_overridden,
)
from slowpath.rules.rule import Evidence

RUY_CRAWLS = 0.1  # of the roofline; ruy's plain path is far below it
# The rules that can judge a machine without a model, the costliest faults first.
JUDGES = {
    rule.NAME: rule.judge
    for rule in (gpu_not_visible, ruy_slow_path, ineffective_env_var, tf32_overridden, ptxas_too_old)
}


def add_environment_findings(job: Job, evaluator: Evaluator | None = None) -> None:
    """After the model's own diagnosis. Without an evaluator, nothing is run."""
    evidence = replace(static_evidence(job), machine=this_machine())
    _add(job, _examined(evaluator, evidence) if evaluator else evidence, list(JUDGES))


def add_variable_findings(job: Job) -> None:
    """For --target. This shell's variables may go along to a named device; a described host has its own."""
    report = job.report
    if report.prediction is None or os.path.isfile(job.options.target or ""):
        return
    target, names = report.prediction.target, [ineffective_env_var.NAME]
    if not any(switch.name == "tf32" and switch.engaged == "no" for switch in report.switches):
        names.append(tf32_overridden.NAME)
    machine = Machine(processor=target.name, variables=speed_variables())
    _add(job, replace(static_evidence(job), device=target.device, machine=machine), names)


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
    for diagnosis in (rule.diagnose(evidence) for rule in rules_of(job) if rule.name in set(names) - said):
        report.findings[:0] = diagnosis.findings  # first, as they may be the cause of the others
        report.notes += diagnosis.notes


def _examined(evaluator: Evaluator, evidence: Evidence) -> Evidence:
    job, subject, ruy_rule = evaluator.job, evaluator.load_original(), ruy_slow_path.RULE
    assert evidence.machine is not None
    machine = subject.pool.backend.examine(job, subject, evidence.machine)
    evidence = replace(
        evidence,
        machine=machine,
        shapes=subject.shapes,
        device=subject.facts["device"],
        profile=subject.profile,
    )
    # Only for a model that may be paying: timing the paths takes a worker for each.
    if not (
        ruy_rule in rules_of(job)
        and ruy_rule.is_about(evidence.runtime)
        and _may_pay_for_ruy(evidence, machine)
    ):
        return evidence
    try:
        machine = replace(machine, ruy=time_ruy(subject.pool, machine))
        gain = _gain_on_best_path(evaluator, machine) if ruy_slow_path.find_fault(machine) else None
    except CannotRun as error:
        job.caveat(f"Ruy's paths could not be timed. {error.message}")
        return evidence
    return replace(evidence, machine=machine, trials={ruy_rule.name: gain} if gain else {})


def _may_pay_for_ruy(evidence: Evidence, machine: Machine) -> bool:
    if ruy_slow_path.find_fault(machine):
        # The variable is at fault. Which ops use ruy is the build's choice, so the race is left to decide.
        return any(row.backend == "builtin" for row in evidence.times_of(evidence.graph.heavy_ops))
    rows = evidence.times_of(ruy_slow_path.ruy_ops(evidence.graph, machine))
    slow = [row for row in rows if row.backend == "builtin" and (row.of_ceiling or 0) < RUY_CRAWLS]
    return sum(row.share for row in slow) >= FINDING_SHARE


def _gain_on_best_path(evaluator: Evaluator, machine: Machine) -> Speedup | None:
    working, original = vector_times(machine.ruy.forced) if machine.ruy else {}, evaluator.original
    if not (working and original.runs):
        return None
    mask = sum(path.bit for path in paths_of(machine) if path.name in (PLAIN, *working))
    return evaluator.gain_in(original.loaded, with_mask(original.loaded.pool, mask))
