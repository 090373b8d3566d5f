"""The part of a terminal report that is `run`'s own."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table

from slowpath.report.pieces import indented, plain
from slowpath.results.report import Report
from slowpath.results.script import ScriptRun
from slowpath.results.wording import count, milliseconds

MOST_ROWS = 6


def script_section(report: Report) -> Iterator[RenderableType]:
    script = report.script
    if script is None or report.error:
        return
    yield plain("")
    yield plain(f"slowpath: {report.input}", "bold") + plain(f" {script_ending(script)}")
    table = Table.grid(padding=(0, 2))
    for row in list(script_rows(script))[:MOST_ROWS]:
        table.add_row(*map(plain, row))
    if table.rows:
        yield indented(table)


def script_ending(script: ScriptRun) -> str:
    if script.status:
        return f"failed with exit status {script.status}"
    return "was ended by --steps" if script.was_stopped else "ran to its end"


def script_rows(script: ScriptRun) -> Iterator[tuple[str, str, str]]:
    for loop in script.loops:
        each = f", {milliseconds(loop.seconds / loop.timed_steps * 1e3)} ms each" if loop.timed_steps else ""
        yield (
            loop.where,
            "loop" if loop.kind == "loop" else f"{loop.kind}()",
            count(loop.steps, "step") + each,
        )
    for seen in script.predicts:
        yield (
            seen.where,
            "predict()",
            f"{count(seen.calls, 'call')}, {milliseconds(seen.call_seconds * 1e3)} ms each",
        )
    for function in script.functions:
        if " " not in function.name:  # Keras's own are in the rows above
            yield (
                function.where,
                function.name,
                f"{count(function.calls, 'call')}, {count(function.traces, 'trace')}",
            )
