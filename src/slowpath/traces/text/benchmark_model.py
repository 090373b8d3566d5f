"""The output of TFLite's benchmark_model: where each run, block and table starts."""

from __future__ import annotations

import re

from slowpath.results.logs import Delegate, LoggedRun
from slowpath.traces.text import delegate_refusals
from slowpath.traces.text.benchmark_run import BenchmarkRun
from slowpath.traces.text.call_times import overall_in, result_in, statistics_in
from slowpath.traces.text.cues import Cue
from slowpath.traces.text.numbers import Unreadable
from slowpath.traces.text.op_rows import BARE_ROW, OpColumns
from slowpath.traces.text.op_tables import GraphTables
from slowpath.traces.text.tables import MOST_RUNS, LineReader, Problems

STARTS = ("STARTING!", "Graph: [", "Loaded model ")
THREADS = r"(?:Num threads|#threads used for CPU inference): \[(\d{1,4})\]"
PHASE = "Running benchmark for "
OVERALL = "timings in us"
BLOCK = r"Profiling Info for (Benchmark Init|Regular)"
SECTION = r"(Primary graph|Subgraph \(index: \d{1,9}|Delegate internal)"
TITLE = r"(Run Order|Top by Computation Time|Top by Memory Use|Summary by node type)"
# A piece of each line that matters.
PHRASES = (
    *(*STARTS, PHASE, OVERALL, *delegate_refusals.PHRASES, "Num threads", "#threads", "Profiling Info"),
    *("Run Order", "Top by", "Primary graph", "Subgraph (", "Delegate internal", "Inference (avg"),
    *("de type", "de Type", "DE TYPE", "de_type"),
)
CUE = Cue(PHRASES, {"%": BARE_ROW.pattern, "count=": r"count=\d.{0,20}\s+(?:first|curr)="})
PATIENCE = 20  # lines from other sources that may come between two rows


class BenchmarkReader(LineReader):
    def __init__(self, problems: Problems) -> None:
        super().__init__(CUE, problems)
        self._runs: list[BenchmarkRun] = []
        self._delegates = delegate_refusals.DelegateMessages()
        self._delegate_line = 0  # where the latest message about a delegate starts
        self._tables: GraphTables | None = None
        self._columns: OpColumns | None = None
        self._table = ""  # the kind of table that rows now go to
        self._is_titled = False  # a title has been read, and its header has not
        self._is_reordered = False  # then a row without a header could have its cells in any order
        self._skips_timing = False
        self._idle = 0

    def runs(self) -> list[LoggedRun]:
        self._note(self._delegates.end_list())
        return [logged for run in self._runs for logged in run.finish()]

    def _is_in_table(self) -> bool:
        return self._columns is not None or self._delegates.is_in_list

    def _is_full(self) -> bool:
        return len(self._runs) > MOST_RUNS or bool(self._runs and len(self._runs[-1].graphs) > 40 * MOST_RUNS)

    def _read_line(self, number: int, line: str) -> None:
        words = " ".join(line.split())
        try:
            columns = OpColumns.of_header(line)
        except Unreadable:
            self._columns, self._is_reordered = None, True
            raise
        if columns:
            if not self._is_titled:
                self._start_table(number, "Summary by node type" if columns.is_summary else "nodes")
            self._columns, self._idle, self._is_titled = columns, 0, False
            self._problems.hint = f"The op table at line {number} has no rows."
        elif self._read_heading(number, words) or self._read_message(number, words):
            self._columns = None
        else:
            self._read_row(number, line)

    def _read_row(self, number: int, line: str) -> None:
        columns = self._columns or (None if self._is_reordered else OpColumns.of_bare_row(line + "\n"))
        if columns and (row := columns.row(line)):
            self._idle = 0
            self._graph(number).add(row, is_run_order=self._table == "Run Order")
        else:
            self._idle += 1
            if self._idle > PATIENCE or re.search(r"Time ?\(%\)|nodes executed|=====", line):
                self._columns = None

    def _start_table(self, number: int, title: str) -> None:
        # Without titles, two tables of nodes may be one run's, until its totals have been printed.
        if self._tables and ("Timings" if title == "nodes" else title) in self._tables.seen:
            self._tables = None
        self._graph(number).seen.add(title)
        self._table, self._is_titled = title, False

    def _read_heading(self, number: int, words: str) -> bool:
        if found := re.search(BLOCK, words):
            self._open(GraphTables(number, is_titled_start_up=found[1] != "Regular"))
        elif "Timings (microseconds)" in words:
            self._start_table(number, "Timings")
            self._graph(number).time = statistics_in(words)
        elif found := re.search(SECTION + r".{0,200}:$", words):
            title = None if found[1] == "Primary graph" else found[1].replace("(index: ", "")
            if title or not self._tables or self._tables.seen:
                self._open(GraphTables(number, title))
        elif found := re.search(rf"== {TITLE}", words):
            self._start_table(number, found[1])
            self._is_titled = True
        else:
            return False
        return True

    def _read_message(self, number: int, words: str) -> bool:
        if not self._delegates.is_in_list:
            self._delegate_line = number
        elif PHASE in words or any(start in words for start in STARTS):
            self._note(self._delegates.end_list())
        if said := self._delegates.read(words):
            self._note(said)
        elif found := re.search(THREADS, words):
            self._run(number, before="times").threads = int(found[1]) or None
        elif any(start in words for start in STARTS):
            self._run(number, before="times").is_announced = True
        elif PHASE in words:
            # TensorFlow's tool adds a third, profiled pass.
            self._skips_timing = "with detailed stat" in words
            if not self._skips_timing:
                self._run(number, before="steady").is_warming_up = "0.5 seconds" in words.replace(",", ".")
        elif OVERALL in words:
            steady = self._runs[-1].timings if self._runs else []
            overall = overall_in(words, steady[-1] if steady else None)
            if not self._runs or overall != self._runs[-1].overall or self._runs[-1].graphs:
                self._run(number, before="overall").overall = overall
        elif timing := result_in(words):
            run = self._run(number, before="overall")
            run.overall = run.timings[-1] if run.timings else timing
        elif "Memory (bytes)" not in words and (timing := statistics_in(words)):
            if not self._skips_timing:
                self._run(number, before="steady").timings.append(timing)
        else:
            return False
        return True

    def _note(self, said: list[Delegate]) -> None:
        for delegate in said:
            if not self._run(self._delegate_line, before="times").can_hold(delegate):
                self._runs.append(BenchmarkRun(self._delegate_line))
            self._runs[-1].note_delegate(delegate)

    def _run(self, number: int, before: str) -> BenchmarkRun:
        """The run that a line belongs to: a new one, if the last has already printed what comes `before`."""
        if not self._runs or self._runs[-1].has_reached(before):
            self._runs.append(BenchmarkRun(number))
            self._tables = None
        return self._runs[-1]

    def _graph(self, number: int) -> GraphTables:
        return self._tables or self._open(GraphTables(number))

    def _open(self, tables: GraphTables) -> GraphTables:
        if not self._runs:
            self._runs.append(BenchmarkRun(tables.line))
        self._runs[-1].graphs.append(tables)
        self._tables = tables
        return tables
