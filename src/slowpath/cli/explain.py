"""`slowpath explain`."""

from __future__ import annotations

from rich.console import Console
from rich.markdown import Markdown

from slowpath.report.terminal import print_failure
from slowpath.results.errors import SlowpathError
from slowpath.rules import RULES, find_rule
from slowpath.rules.rule import Rule


def run_explain(name: str | None) -> int:
    if name is None:
        width = max(len(rule.name) for rule in RULES)
        print(*(f"{rule.name:{width}}  {rule.summary}" for rule in RULES), sep="\n")
        print("\nslowpath explain RULE shows a rule's page.")
        return 0
    try:
        rule = find_rule(name)
    except SlowpathError as error:
        print_failure(error.failure, Console(stderr=True))
        return 2
    page, console = full_page(rule), Console()
    if console.is_terminal:
        console.print(Markdown(page))
    else:
        print(page, end="")
    return 0


def full_page(rule: Rule) -> str:
    return f"# {rule.name}\n\n{rule.summary}\n\n{rule.page}"
