"""A report as it shows in a notebook, or under print()."""

from __future__ import annotations

import io

from rich.console import Console

from slowpath.report.terminal import print_report
from slowpath.results.report import Report

WIDTH = 110
# No colour of its own, so that it suits a light theme and a dark one.
BLOCK = '<pre style="white-space:pre-wrap;line-height:1.35">{code}</pre>'


def as_text(report: Report) -> str:
    text = io.StringIO()
    print_report(report, Console(file=text, force_terminal=False, force_jupyter=False))
    return text.getvalue().rstrip()


def as_html(report: Report) -> str:
    console = Console(file=io.StringIO(), width=WIDTH, record=True, force_terminal=True, force_jupyter=False)
    print_report(report, console)
    return console.export_html(inline_styles=True, code_format=BLOCK)
