"""`check` on a folder of models, and the lines that end it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from slowpath.formats.folders import models_in
from slowpath.report.pieces import one_line, plain
from slowpath.results.errors import SlowpathError
from slowpath.results.report import Report
from slowpath.results.wording import count, milliseconds


def each_model(path: str) -> list[str]:
    """The path itself, unless it is a folder of several. Whatever is wrong with it is left to the verb."""
    try:
        models = models_in(Path(path)) if os.path.isdir(path) else []
    except (OSError, SlowpathError):
        return [path]
    return [os.path.join(path, each.relative_to(path)) for each in models] if len(models) > 1 else [path]


def print_summary(reports: Sequence[Report], console: Console) -> None:
    failed = sum(report.error is not None for report in reports)
    slow = sum(bool(report.findings) and not report.error for report in reports)
    console.print()
    for report in reports:
        rules = ", ".join(dict.fromkeys(finding.rule for finding in report.findings))
        outcome = plain("failed", "red") if report.error else plain(rules or "nothing found")
        time = f"{milliseconds(report.time.ms)} ms, " if report.time else ""
        console.print(plain(f"{one_line(report.input)}: {time}") + outcome, soft_wrap=True)
    fine = len(reports) - slow - failed
    totals = f"{slow} with findings, {fine} with nothing found, {failed} failed."
    console.print(plain(f"Summary of {count(len(reports), 'model')}: {totals}", "bold"), soft_wrap=True)
