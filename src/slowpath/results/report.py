"""The result of every verb, and its JSON form."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from slowpath.results.comparison import Blame, Comparison, Gate, Side
from slowpath.results.errors import Failure
from slowpath.results.findings import Finding, RewriteOutcome, Switch
from slowpath.results.measurements import Ceilings, OpTime, Outputs, Speedup, Timing

SCHEMA = 1


@dataclass
class Environment:
    """Enough to repeat the run. What was not used, as when nothing ran, is None."""

    slowpath: str | None = None
    format: str | None = None
    saved_by: str | None = None
    runtime: str | None = None
    runtime_version: str | None = None
    python: str | None = None
    interpreter: str | None = None
    platform: str | None = None
    processor: str | None = None
    instruction_set: str | None = None
    device: str | None = None
    threads: int | None = None
    variables: dict[str, str] = field(default_factory=dict)
    signature: str | None = None
    inputs: str | None = None
    shapes: dict[str, list[int | None] | None] = field(default_factory=dict)
    dtypes: dict[str, str] = field(default_factory=dict)
    ceilings: Ceilings | None = None
    op_timing: str | None = None


@dataclass
class Report:
    """What a verb found and did. `output` is None when nothing was written."""

    command: str
    input: str
    output: str | None = None
    error: Failure | None = None
    time: Timing | None = None
    environment: Environment = field(default_factory=Environment)
    op_counts: dict[str, int] = field(default_factory=dict)
    ops: list[OpTime] = field(default_factory=list)
    switches: list[Switch] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    speedup: Speedup | None = None
    outputs: Outputs | None = None
    rewrites: list[RewriteOutcome] = field(default_factory=list)
    blame: list[Blame] = field(default_factory=list)
    sides: list[Side] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    gate: Gate | None = None
    repro: str | None = None

    @property
    def exit_code(self) -> int:
        if self.error:
            return 2
        if self.command == "check":
            return int(bool(self.findings))
        verdicts = [
            each.verdict for each in (self.outputs, self.gate, *(c.outputs for c in self.comparisons)) if each
        ]
        return int("different" in verdicts or "fail" in verdicts or any(side.crash for side in self.sides))

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {"schema": SCHEMA, **asdict(self, dict_factory=_with_lists)}


def _with_lists(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: list(value) if isinstance(value, tuple) else value for key, value in items}
