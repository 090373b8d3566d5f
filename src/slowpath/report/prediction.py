"""The part of a terminal report that is predicted for a target."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from rich.console import RenderableType

from slowpath.report.pieces import indented, op_names, outputs_line, plain, unbroken
from slowpath.results.prediction import Amp
from slowpath.results.report import Report


def prediction_sections(report: Report) -> Iterator[Iterator[RenderableType]]:
    if report.prediction is None or report.command not in ("check", "compare"):
        return
    amp = report.prediction.amp
    if amp and not amp.obstacle and any(switch.name == "amp" for switch in report.switches):
        yield _left_by_amp(amp)
        yield _turn_on(amp)
    if report.outputs:
        yield iter([outputs_line(report.outputs)])


def _left_by_amp(amp: Amp) -> Iterator[RenderableType]:
    by_reason: dict[str, list[str]] = defaultdict(list)
    for name, why in amp.left.items():
        by_reason[why].append(name)
    if by_reason and (amp.converted or len(by_reason) > 1):  # else the switch's own line has said it
        yield plain("amp leaves:")
        for why, names in by_reason.items():
            yield indented(f"{op_names(names)}: {why}")


def _turn_on(amp: Amp) -> Iterator[RenderableType]:
    if amp.turn_on:
        yield plain("Turn amp on:")
    for where, line in amp.turn_on.items():
        yield unbroken(f"  {where + ':':13}{line}")
