"""What `check` measures of the environment, which is only what could bear on its model."""

from __future__ import annotations

from dataclasses import replace

from slowpath.backends.litert.ruy import time_ruy, with_mask
from slowpath.backends.tensorflow.machine import with_tensorflow
from slowpath.hardware.ruy import PLAIN, paths_of, vector_times
from slowpath.hardware.variables import asks_for_amp
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel, Subject
from slowpath.measure.runner import Runner
from slowpath.results.errors import CannotRun
from slowpath.results.machine import Machine
from slowpath.results.measurements import Speedup
from slowpath.rules.environment import ruy_slow_path
from slowpath.rules.rule import FINDING_SHARE, Evidence

CRAWLING = 0.1  # of the machine's ceiling; ruy's plain path is far below it


def examined(job: Job, subject: Subject, evidence: Evidence) -> Evidence:
    assert evidence.machine is not None
    examine = _examine_ruy if evidence.runtime == "litert" else _examine_tensorflow
    measured = replace(
        evidence, shapes=subject.shapes, device=subject.facts["device"], profile=subject.profile
    )
    return examine(job, subject, measured, evidence.machine)


def _examine_tensorflow(job: Job, subject: Subject, evidence: Evidence, machine: Machine) -> Evidence:
    machine = replace(machine, tensorflow=subject.facts["version"])
    may_use_gpu = bool(machine.gpus or machine.gpus_without_driver) and job.options.device != "cpu"
    if may_use_gpu or asks_for_amp(machine.variables):
        machine = with_tensorflow(machine, subject.pool.any_worker(), job.caveat)
    return replace(evidence, machine=machine if may_use_gpu else replace(machine, tensorflow_gpus=None))


def _examine_ruy(job: Job, subject: Subject, evidence: Evidence, machine: Machine) -> Evidence:
    """Only for a model that may be paying: timing the paths takes a worker for each."""
    machine = replace(machine, litert="{runtime} {version}".format(**subject.facts))
    if ruy_slow_path.RULE not in job.rules or not _may_pay_for_ruy(evidence, machine):
        return evidence
    try:
        machine = replace(machine, ruy=time_ruy(subject.pool, machine))
        gain = _gain_on_best_path(subject, machine) if ruy_slow_path.find_fault(machine) else None
    except CannotRun as error:
        job.caveat(f"Ruy's paths could not be timed. {error.message}")
        return evidence
    return replace(evidence, machine=machine, trials={ruy_slow_path.NAME: gain} if gain else {})


def _may_pay_for_ruy(evidence: Evidence, machine: Machine) -> bool:
    if ruy_slow_path.find_fault(machine):
        # The variable is at fault. Which ops use ruy is the build's choice, so the race is left to decide.
        return any(row.backend == "builtin" for row in evidence.times_of(evidence.graph.heavy_ops))
    rows = evidence.times_of(ruy_slow_path.ruy_ops(evidence.graph, machine))
    slow = [row for row in rows if row.backend == "builtin" and (row.of_ceiling or 0) < CRAWLING]
    return sum(row.share for row in slow) >= FINDING_SHARE


def _gain_on_best_path(subject: Subject, machine: Machine) -> Speedup | None:
    working = vector_times(machine.ruy.forced) if machine.ruy else {}
    bits = [path.bit for path in paths_of(machine) if path.name in (PLAIN, *working)]
    if not working or not isinstance(subject, LoadedModel):
        return None
    runner = Runner(with_mask(subject.pool, sum(bits)), subject.model)
    try:
        return subject.speedup_of(LoadedModel(runner, subject.workload))
    finally:
        runner.close()
