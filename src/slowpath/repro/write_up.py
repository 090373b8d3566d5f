"""The Markdown for a bug tracker."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from slowpath.results.report import Report
from slowpath.results.wording import milliseconds, percent, printable, shape_text


def write_up(report: Report, op: str | None, script: str | None, runs: Sequence[str]) -> str:
    """`runs` has a line for each side of the script, as it ran here."""
    lines = [*_what_happens(report), *_environment(report)]
    if script:
        lines += [
            "## Reproduction",
            "",
            f"`repro.py` times {_code(op or '')} alone, with random weights.",
            "",
        ]
        lines += _block("\n".join(runs))
        lines += _block(script, "python")
    text = "\n".join(lines)
    for path in {report.input, *(side.input for side in report.sides)}:  # folders say who you are
        text = text.replace(path, PurePath(path).name) if PurePath(path).is_absolute() else text
    return text


def _what_happens(report: Report) -> Iterator[str]:
    yield from ("## What happens", "")
    said = [each.summary for each in report.comparisons]
    said += [f"{each.rule}: {each.message}" for each in report.findings]
    if report.time and not report.comparisons:
        said.insert(0, f"{report.input} has a latency of {milliseconds(report.time.ms)} ms.")
    if report.outputs:
        said.append(f"The outputs are {report.outputs.in_a_word}: {report.outputs.reason}.")
    yield from _block("\n".join(said))
    if report.blame:
        yield from ("| Op type | Share of the gap | Slower side, ms | Faster side, ms |", "|---|---|---|---|")
        for row in report.blame[:5]:
            times = f"{milliseconds(row.slower_ms)} | {milliseconds(row.faster_ms)}"
            yield f"| {_code(row.type)} | {percent(row.share)} | {times} |"
    elif report.ops:
        yield from ("| Op | Type | ms | Share |", "|---|---|---|---|")
        for op in report.ops[:5]:
            yield f"| {_code(op.name)} | {_code(op.type)} | {milliseconds(op.ms)} | {percent(op.share)} |"
    yield ""


def _environment(report: Report) -> Iterator[str]:
    env = report.environment
    stacks = [f"{side.runtime} {side.runtime_version}" for side in report.sides] or [
        f"{env.runtime} {env.runtime_version}"
    ]
    facts = {
        "Runtime": ", ".join(dict.fromkeys(stacks)),
        "Model saved by": env.saved_by and f"TensorFlow {env.saved_by}",
        "Python": ", ".join(dict.fromkeys(side.python for side in report.sides)) or env.python,
        "Platform": env.platform,
        "Processor": f"{env.processor} ({env.instruction_set})",
        "Device, threads": f"{env.device}, {env.threads}",
        "Inputs": ", ".join(
            f"{name} = {env.dtypes.get(name)}{shape_text(shape)}" for name, shape in env.shapes.items()
        ),
        "Variables": " ".join(f"{name}={value}" for name, value in env.variables.items()),
        "Measured with": f"slowpath {env.slowpath}",
    }
    yield from ("## Environment", "", "| | |", "|---|---|")
    yield from (f"| {name} | {_code(value)} |" for name, value in facts.items() if value)
    yield ""


def _code(text: str) -> str:
    return "`" + printable(text).replace("\n", " ").replace("`", "'").replace("|", "/") + "`"


def _block(text: str, language: str = "") -> list[str]:
    fence = "```"
    while fence in text:
        fence += "`"
    return [fence + language, printable(text).rstrip(), fence, ""]
