"""`check` and `compare` on evidence that was taken elsewhere."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Literal

from slowpath.graph.view import Graph
from slowpath.measure.logged_gap import can_compare, compare_runs, doubts
from slowpath.measure.statistics import gate_limit, gate_verdict
from slowpath.results.comparison import Comparison, Gate
from slowpath.results.errors import Refusal, SlowpathError
from slowpath.results.logs import Reading, exact_percent
from slowpath.results.measurements import Speedup
from slowpath.results.options import Options, PathLike
from slowpath.results.report import Environment, Report
from slowpath.rules import rules_except
from slowpath.traces.join import join
from slowpath.traces.sources import STDIN, is_log, read_log, title_of
from slowpath.workflows.job import Job
from slowpath.workflows.log_findings import PROFILE_RULES, diagnose_reading, with_shares
from slowpath.workflows.phone import note_phone_profile

__all__ = ["check_log", "check_with_trace", "compare_logs", "is_log", "note_phone_profile"]

MOST_COMPARISONS, MOST_DIFFERENCES = 3, 4
FOR_MODELS = ("python", "device", "target", "threads", "signature", "shape", "inputs", "runs")


def check_log(path: PathLike, options: Options) -> Report:
    rules = rules_except(options.ignore)
    reading = _read(path, options)
    report = _new_report("check", path, options)
    _describe(report, reading)
    diagnose_reading(report, reading, rules, Graph.empty())
    _compare_within(report, reading)
    return report


def check_with_trace(job: Job, trace: PathLike) -> Report:
    """Nothing is run: the times are the profile's, and the model adds layers, shapes and the other rules."""
    if job.options.target:
        raise SlowpathError(
            "--trace shows one device, and --target predicts for another.", "Give one of the two."
        )
    graph = cache(partial(_with_ops, job))
    reading = _read(trace, job.options, graph)
    joined, refusals = [], []
    for run in (run for run in reading.runs if run.types):
        try:
            renamed, doubt = join(run, graph(), job.model.runtime)
        except Refusal as refusal:
            refusals.append(refusal.args[0])
            continue
        joined.append(renamed)
        if doubt:
            job.caveat(doubt)
    if refusals and not joined:
        raise SlowpathError(
            f"{title_of(trace)} is not a profile of {job.report.input}. {refusals[0]}",
            "Give the model that was profiled, or check the profile alone.",
        )
    reading = replace(reading, runs=(*joined, *(run for run in reading.runs if not run.types)))
    if refusals:
        job.caveat(f"Tables that are not of this model were left out. {refusals[0]}")
    if not joined:
        job.caveat(
            f"{title_of(trace)} has no time by op, so nothing in it could be matched to the model's ops."
        )
    on_gpu = any(run.kernels for run in reading.runs) or reading.said("gpu-created")
    static = replace(job.static_evidence(), device="gpu" if on_gpu else job.options.device)
    predictions = [rule.detect(static) for rule in job.rules if not joined or rule not in PROFILE_RULES]
    if joined:
        predictions = [with_shares(each, joined[0]) for each in predictions]
    _describe(job.report, reading)
    diagnose_reading(job.report, reading, job.rules, job.graph, predictions)
    _compare_within(job.report, reading)
    if job.graph.network:
        fixes = {rule.name for rule in job.rules if job.rewrites_for(rule, job.graph)}
        job.report.findings = [
            replace(each, fixable=each.fixable and each.rule in fixes) for each in job.report.findings
        ]
    return job.report


def _with_ops(job: Job) -> Graph:
    """A Keras file lists only layers: its ops are known once Keras has loaded and traced it."""
    if job.graph.network:
        with job.bench():
            pass
    return job.graph


def compare_logs(first: PathLike, second: PathLike, fail_if_slower: float | None, options: Options) -> Report:
    if first == second == STDIN:
        raise SlowpathError("Standard input can be only one of the two sides.", "Save one log to a file.")
    for path in (first, second):
        if not is_log(path) and Path(path).exists():
            raise SlowpathError(
                f"{path} is not a log, and the other side is one.",
                "Give two logs or two models. `check MODEL --trace FILE` joins a log to its model.",
            )
    old, new = _read(first, options), _read(second, options)
    labels = (title_of(first), title_of(second)) if first != second else ("A", "B")
    pairs = [pair for pair in product(old.runs, new.runs) if can_compare(*pair)]
    if not pairs:
        raise SlowpathError(
            f"{title_of(first)} ({', '.join(old.kinds)}) and {title_of(second)} ({', '.join(new.kinds)}) "
            "hold no times of the same kind.",
            "Give two benchmark_model logs, two kernel tables, two captures or two logs with progress bars.",
        )
    # The pair that says the most: one with ops to blame, and else training before evaluation.
    pair = max(pairs, key=lambda runs: (all(r.ops for r in runs), sum(r.kind == "training" for r in runs)))
    report = _new_report("compare", first, options)
    problems = [
        f"{label}: {text}" for label, each in zip(labels, (old, new), strict=True) for text in each.problems
    ]
    kinds = tuple(dict.fromkeys(run.tool for run in pair))
    _describe(report, Reading(kinds, pair, problems=tuple(problems)))
    _add_comparison(report, compare_runs(*pair, labels), doubts(*pair))
    for label, own, other in ((labels[0], old, new), (labels[1], new, old)):
        theirs = {message.meaning for message in other.messages}
        only = [
            each.meaning for each in own.messages if each.weight != "noise" and each.meaning not in theirs
        ]
        report.caveats += [f"Only in {label}: {meaning}" for meaning in only[:MOST_DIFFERENCES]]
    if len(pairs) > 1:
        report.caveats.append("There are more runs in these logs; `slowpath check` lists them.")
    report.caveats.append(
        "Logs do not show that the two computed the same outputs, or ran on the same machine."
    )
    if fail_if_slower is not None and report.speedup:
        report.gate = Gate(gate_limit(fail_if_slower), _gate(report.speedup, fail_if_slower))
    return report


def _read(path: PathLike, options: Options, graph: Callable[[], Graph] | None = None) -> Reading:
    if options.progress:
        options.progress(f"Reading {title_of(path)}")
    return read_log(path, graph)


def _new_report(command: str, path: PathLike, options: Options) -> Report:
    report = Report(
        command, os.fspath(path), environment=Environment(slowpath=version("slowpath"), format="log")
    )
    if unused := [f"--{name}" for name in FOR_MODELS if getattr(options, name)]:
        report.caveats.append(f"A log is only read, so {', '.join(unused)} changed nothing.")
    return report


def _describe(report: Report, reading: Reading) -> None:
    """The top-level figures are those of the first run that has them. `log` has every run's."""
    report.log, runs = reading, reading.runs
    report.caveats += reading.problems
    for run in reading.runs:
        if run.is_excerpt:
            table = f"The table at line {run.line} of {run.source}" if len(reading.runs) > 1 else "This"
            covered = exact_percent(run.coverage or 0)
            report.caveats.append(f"{table} is an excerpt: its rows cover {covered} of the run.")
    profiled = next((run for run in runs if run.ops), None)
    timed = [run for run in runs if run.time]
    timed.sort(key=lambda run: (run is not profiled, run.kind == "steps"))
    report.time = timed[0].time if timed else None
    report.environment.threads = timed[0].threads if timed else None
    if profiled:
        report.ops, report.environment.op_timing = list(profiled.ops), "profiler"
        report.op_counts = report.op_counts or {row.type: row.count for row in profiled.types}
    report.tensor_core_share = next((run.kernel_share("tensor-core") for run in runs if run.kernels), None)


def _compare_within(report: Report, reading: Reading) -> None:
    """Each later run against the first of its kind. Bars outside `fit` count only where there is no `fit`."""
    has_training = any(run.kind == "training" for run in reading.runs)
    for number, after in enumerate(reading.runs):
        for before in reading.runs[:number]:
            is_alike = after.kind != "steps" or (before.steps == after.steps and not has_training)
            if (
                before.kind == after.kind
                and is_alike
                and can_compare(before, after)
                and len(report.comparisons) < MOST_COMPARISONS
            ):
                labels = (f"the run at line {before.line}", f"The run at line {after.line}")
                _add_comparison(report, compare_runs(before, after, labels), doubts(before, after))
                break


def _add_comparison(report: Report, comparison: Comparison, caveats: Iterable[str]) -> None:
    if not report.comparisons:
        report.speedup, report.blame = comparison.speedup, list(comparison.blame)
    report.comparisons.append(comparison)
    report.caveats += [sentence for sentence in caveats if sentence not in report.caveats]


def _gate(speedup: Speedup, percent: float) -> Literal["pass", "fail", "inconclusive"]:
    """Without an interval, a ratio that earned a verdict is taken at its word."""
    if speedup.low is None and speedup.effect != "unknown":
        speedup = replace(speedup, low=speedup.ratio, high=speedup.ratio)
    return gate_verdict(speedup, percent)
