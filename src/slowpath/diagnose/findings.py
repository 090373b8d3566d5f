"""Gathering what the rules are given, and asking them in order."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Graph
from slowpath.hardware.this_machine import this_machine
from slowpath.measure.loaded import LoadedModel, Subject
from slowpath.measure.probes import Probes
from slowpath.results.measurements import Threads
from slowpath.results.options import Options
from slowpath.rules.rule import Diagnosis, Evidence, Rule, Trials


def static_evidence(graph: Graph, runtime: str, options: Options) -> Evidence:
    threads = None if options.target else _threads(runtime, options)
    return Evidence(graph, runtime, Shapes(assumed_batch=1), device=options.device, threads=threads)


def measured_evidence(subject: Subject, probes: Probes | None, trials: Trials, options: Options) -> Evidence:
    facts, runtime = subject.facts, subject.model.runtime
    return Evidence(
        subject.graph,
        runtime,
        subject.shapes,
        device=facts["device"],
        runtime_title=f"{facts['runtime']} {facts['version']}",
        lacks_xnnpack=facts.get("lacks_xnnpack", False),
        profile=subject.profile,
        partitions=subject.partitions if isinstance(subject, LoadedModel) else None,
        trials=trials.gains,
        tried=trials.ops,
        threads=replace(_threads(runtime, options), used=facts["threads"]),
        probes=probes,
    )


def _threads(runtime: str, options: Options) -> Threads:
    machine, variable = this_machine(), os.environ.get("TF_NUM_INTRAOP_THREADS", "")
    is_tensorflow = runtime == "tensorflow"
    chosen = options.threads or (int(variable) if is_tensorflow and variable.isdecimal() else 0)
    default = machine.affinity_cores if is_tensorflow else 1
    return Threads(chosen or default or 1, machine.usable_cores or 1, bool(chosen))


def diagnoses_of(rules: Sequence[Rule], evidence: Evidence) -> dict[Rule, Diagnosis]:
    """A rule that gives way comes after the others, and sees their findings."""
    found = {rule: rule.detect(evidence) for rule in rules if not rule.is_fallback}
    for rule in (each for each in rules if each.is_fallback):
        explained = [finding for diagnosis in found.values() for finding in diagnosis.findings]
        found[rule] = rule.detect(replace(evidence, explained=explained))
    return found
