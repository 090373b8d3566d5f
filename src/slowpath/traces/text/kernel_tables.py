"""Kernel tables in the output of `nsys stats` and `nvprof`, among the tables that look like them."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field, replace

from slowpath.results.logs import Kernel, LoggedRun
from slowpath.results.wording import count
from slowpath.traces.kernels import classify, kernel_run
from slowpath.traces.text.cues import Cue
from slowpath.traces.text.kernel_rows import NSYS_NAMES, NVPROF_CUE, KernelColumns, KernelRow, unit_in
from slowpath.traces.text.numbers import Unreadable
from slowpath.traces.text.tables import MOST_ROWS, MOST_RUNS, LineReader, Problems

MARKERS = ("API calls", "NVTX result", "Profiling result", "GPU activities", "Kernel Statistics")
MARKER = Cue(MARKERS, {}).pattern
HEADINGS = {
    "Time": r"Time(?:[ _]*\\?\(%|[\s,;]+Total\s+Time)",
    "time": r"time[ _]*\(%",
    "TIME": r"TIME[ _]*\(%",
}
CUE = Cue([*MARKERS, *NSYS_NAMES], {**HEADINGS, "%": NVPROF_CUE})
OTHER_TABLE = re.compile(
    r"(?:Statistics|Summary) ?[(:]|stats report|\bTotal\b.*\b(?:Count|Operations)\b|\[node"
    r"|\*\* (?:CUDA|NVTX|OS) "
)
API_CALL = re.compile(r"cu(?:da)?[A-Z]\w*$")
PATIENCE = 40  # lines between two rows: a terminal wraps a long name over many
MOST_SHARE = 1.02
ROUNDING = 0.0005  # half of a share's last digit
WITH_API_CALLS = "its table's shares count the host's API calls too: use --report cuda_gpu_kern_sum"
NO_HEADER = "The table has no header, so its times are taken to be in nanoseconds, as nsys prints them."
WORKED_OUT = "The percentage is blank in {}, and was worked out from the total times."
NO_SHARES = "The table's percentages are blank, so its rows are taken to be the whole run."


@dataclass
class _Table:
    line: int
    tool: str
    remarks: tuple[str, ...]
    kernels: list[Kernel] = field(default_factory=list)
    share: float = 0.0
    blank: list[tuple[int, KernelRow]] = field(default_factory=list)  # rows with no share, by line

    @property
    def size(self) -> int:
        return len(self.kernels) + len(self.blank)


class KernelTableReader(LineReader):
    def __init__(self, problems: Problems) -> None:
        super().__init__(CUE, problems)
        self._tables: list[_Table] = []
        self._columns: KernelColumns | None = None
        self._title_unit = "ns"
        self._aside = ""  # nvprof's sections of API calls and of ranges repeat its kernel table's header
        self._idle = 0

    def runs(self) -> list[LoggedRun]:
        return [self._run(table) for table in self._tables if table.size]

    def _run(self, table: _Table) -> LoggedRun:
        """A blank share is worked out from the row's time, at the rate of the rows that have both."""
        timed_ms, left = sum(kernel.ms for kernel in table.kernels), max(0.0, 1 - table.share)
        rate = table.share / timed_ms if table.share and timed_ms else 0.0
        # Rounding leaves that rate unsure, the more so the smaller the printed shares are.
        least_rate = (table.share - ROUNDING * len(table.kernels)) / (timed_ms or 1)
        rows = []
        for line, row in table.blank:
            if row.ms * least_rate > left + MOST_SHARE - 1:  # such as a sum under the table
                self._problems.add(line, "it has no share, and its time would take the table past 100%")
            else:
                rows.append(row)
        rate = min(rate or math.inf, left / (sum(row.ms for row in rows) or 1))
        kernels = [*table.kernels, *(_kernel(row, row.ms * rate) for row in rows)]
        remarks = table.remarks
        if rows:
            remarks += (WORKED_OUT.format(count(len(rows), "row")) if table.share else NO_SHARES,)
        return replace(kernel_run(table.tool, kernels, table.line), remarks=remarks)

    def _is_in_table(self) -> bool:
        return self._columns is not None

    def _is_full(self) -> bool:
        return len(self._tables) > MOST_RUNS

    def _read_line(self, number: int, line: str) -> None:
        self._note_markers(line)
        if columns := KernelColumns.of_header(line):
            self._open(number, columns)
            return
        if not self._columns and not self._aside and (columns := KernelColumns.of_bare_row(line)):
            self._open(number, columns)
        if not self._columns:
            return
        if "category" in self._columns.roles and "CUDA_API" in line:
            self._columns, self._aside = None, "API"
            self._tables.pop()
            raise Unreadable(WITH_API_CALLS)
        columns, self._idle = self._columns, self._idle + 1
        if self._idle > PATIENCE:
            self._columns = None
        if row := columns.row(line):
            self._add(number, row)
            self._columns, self._idle = columns, 0
        elif OTHER_TABLE.search(line):
            self._columns = None

    def _note_markers(self, line: str) -> None:
        if not (found := MARKER.search(line)):
            return
        marker = found[0].split()[0]
        if marker == "Kernel":
            self._title_unit = unit_in(line) or "ns"
        elif marker == "Profiling" or (marker == "GPU" and self._aside == "API"):
            self._aside, self._columns = "", None
        elif marker == "NVTX" or (marker == "API" and not self._aside and re.search(r'calls[:",;]', line)):
            self._aside, self._columns = marker, None

    def _open(self, number: int, columns: KernelColumns) -> None:
        if columns.tool == "nsys":
            columns.unit = columns.unit or self._title_unit
        elif "category" in columns.roles and self._aside == "API":
            self._aside = ""
        self._columns, self._idle = None, 0
        self._problems.hint = f"The table at line {number} lists no kernels."
        if columns.tool == "nsys" or (columns.tool and not self._aside):
            if self._tables and not self._tables[-1].size:
                self._tables.pop()
            is_bare = columns.tool == "nsys" and not columns.roles
            self._tables.append(_Table(number, columns.tool, (NO_HEADER,) * is_bare))
            self._columns = columns

    def _add(self, number: int, row: KernelRow) -> None:
        table = self._tables[-1]
        if API_CALL.match(row.name) or table.size >= MOST_ROWS:
            return
        if row.share is None:
            table.blank.append((number, row))
            return
        if table.share + row.share > MOST_SHARE + ROUNDING * min(len(table.kernels), 100):
            raise Unreadable("it takes the table past 100%, so it is a repeat or lacks a header of its own")
        table.share += row.share
        table.kernels.append(_kernel(row, row.share))


def _kernel(row: KernelRow, share: float) -> Kernel:
    return Kernel(row.name, *classify(row.name), row.ms, share, row.calls)
