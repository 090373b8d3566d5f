"""Findings as the page shows them: with their fixes, for a reader who has no slowpath to ask."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markupsafe import Markup

from slowpath.report.pieces import op_names
from slowpath.report.terminal import DIAGNOSING, fix_suggestion
from slowpath.results.findings import Finding
from slowpath.results.report import Report
from slowpath.rules import RULES

MOST_NAMES = 6
PAGES = {rule.name: rule.page for rule in RULES}
MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")


@dataclass(frozen=True)
class Card:
    """`source_fix` and `background` are the rule's own page, and hold nothing from a model."""

    finding: Finding
    is_note: bool
    ops: str
    fix: tuple[str, str] | None
    source_fix: Markup
    background: Markup


def cards(report: Report, flags: Sequence[str]) -> list[Card]:
    found = [(each, False) for each in report.findings] + [(each, True) for each in report.notes]
    return [_card(report, finding, is_note, flags) for finding, is_note in found]


def _card(report: Report, finding: Finding, is_note: bool, flags: Sequence[str]) -> Card:
    parts = re.split(r"^(?=## )", PAGES.get(finding.rule, ""), flags=re.MULTILINE)
    shown = [] if is_note else [part for part in parts if part.startswith("## Fix the source")]
    is_open = report.command in DIAGNOSING and not is_note
    return Card(
        finding,
        is_note,
        op_names(finding.ops, MOST_NAMES),
        fix_suggestion(finding, report, flags) if is_open else None,
        _rendered(shown),
        _rendered([part for part in parts if part not in shown]),
    )


def _rendered(parts: Sequence[str]) -> Markup:
    return Markup(MARKDOWN.render(re.sub(r"^## ", "#### ", "".join(parts), flags=re.MULTILINE)))
