"""The output of edgetpu_compiler: how many ops it mapped, and its table of why not the others."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from slowpath.results.logs import EDGE_TPU, Delegate, LoggedRun, RefusedOp
from slowpath.traces.text.cues import Cue
from slowpath.traces.text.delegates import MOST_REFUSALS, by_nodes
from slowpath.traces.text.tables import MARKDOWN_ESCAPE, MOST_RUNS, LineReader, Problems

GAP = r'[ \t|,;"*]{1,80}'
HEADER = re.compile(rf"Operator{GAP}Count{GAP}Status")
ROW = re.compile(rf"(?<![\w/:])([A-Z][\w.]{{1,50}}){GAP}(\d{{1,9}}){GAP}([A-Z][a-z]+ .{{1,200}})")
START, MAPPED = "Edge TPU Compiler version", "Mapped to Edge TPU"
COUNT = re.compile(r"umber of operations(?: that will run on (Edge TPU|CPU))?: (\d{1,9})")
SUCCESS = "Compilation succeeded"
FAILURE = re.compile(r"(Internal compiler error|Model not quantized|Compilation failed:? ?.{0,200})")
CUE = Cue(
    (START, "umber of operations", SUCCESS, "Internal compiler error", "not quantized", "Compilation failed"),
    {"Operator": HEADER.pattern},
)
PATIENCE = 3


@dataclass
class Compilation:
    line: int
    is_announced: bool = False
    counts: dict[str | None, int] = field(default_factory=dict)  # by where they run; None is for the total
    rows: list[RefusedOp] = field(default_factory=list)
    has_succeeded: bool = False
    failure: str | None = None

    def delegate(self) -> Delegate | None:
        refusals = tuple(row for row in self.rows if not row.reason.startswith(MAPPED))
        refused, listed = (sum(row.count or 0 for row in rows) for rows in (refusals, self.rows))
        total = self.counts.get(None) or listed
        if self.failure is not None and not self.has_succeeded:
            return Delegate(EDGE_TPU, "no", failure=self.failure)
        if EDGE_TPU in self.counts and "CPU" in self.counts:
            mapped, total = self.counts[EDGE_TPU], self.counts[EDGE_TPU] + self.counts["CPU"]
        elif self.rows or (total and self.has_succeeded):  # the two counts are printed only if some op stays
            mapped = total - refused
        else:
            return None
        return by_nodes(EDGE_TPU, mapped, total, refusals)


class EdgeTpuReader(LineReader):
    def __init__(self, problems: Problems) -> None:
        super().__init__(CUE, problems)
        self._compilations: list[Compilation] = []
        self._patience = 0

    def runs(self) -> list[LoggedRun]:
        return [
            LoggedRun(
                kind="benchmark", tool="edgetpu_compiler", line=each.line, runtime="litert", delegates=(said,)
            )
            for each in self._compilations
            if (said := each.delegate())
        ]

    def _is_in_table(self) -> bool:
        return self._patience > 0

    def _is_full(self) -> bool:
        return len(self._compilations) > MOST_RUNS

    def _read_line(self, number: int, line: str) -> None:
        line = MARKDOWN_ESCAPE.sub(r"\1", " ".join(line.split()))
        last = self._compilations[-1] if self._compilations else None
        self._patience = max(self._patience - 1, 0) if not last or not ROW.search(line) else self._patience
        if START in line:
            self._compilations.append(Compilation(number, is_announced=True))
            self._patience = 0
        elif HEADER.search(line):
            self._current(number, is_new=bool(last and last.rows))
            self._patience = PATIENCE
        elif (found := COUNT.search(line)) and (found[1] or (last and last.is_announced)):
            is_new = bool(last and (last.rows or found[1] in last.counts))
            self._current(number, is_new).counts[found[1]] = int(found[2])
        elif last and self._patience and (found := ROW.search(line)):
            if len(last.rows) < MOST_REFUSALS:
                last.rows.append(RefusedOp(found[1], found[3].strip(' .|",;*'), int(found[2])))
            self._patience = PATIENCE
        elif last and last.is_announced:  # other compilers use these words too
            last.has_succeeded |= SUCCESS in line
            if found := FAILURE.search(line):
                last.failure = last.failure or found[1].strip(" .!")

    def _current(self, number: int, is_new: bool) -> Compilation:
        if is_new or not self._compilations:
            self._compilations.append(Compilation(number))
        return self._compilations[-1]
