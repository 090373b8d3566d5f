"""One invocation of benchmark_model, from what it printed to a result."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from slowpath.results.logs import UNNAMED, Delegate, LoggedRun, exact_percent
from slowpath.results.measurements import Timing
from slowpath.results.wording import count, milliseconds
from slowpath.traces.text.delegates import is_of_another_model, merged
from slowpath.traces.text.op_tables import FLEX, GraphTables

MOST_DELEGATES, MOST_INNER_GRAPHS = 8, 3


@dataclass
class BenchmarkRun:
    """`timings` are the lines of statistics: the warm-up's, and then the steady state's."""

    line: int
    is_announced: bool = False  # by benchmark_model, which loads one model
    threads: int | None = None
    delegates: dict[str, Delegate] = field(default_factory=dict)
    is_warming_up: bool = False
    timings: list[Timing] = field(default_factory=list)
    overall: Timing | None = None
    graphs: list[GraphTables] = field(default_factory=list)

    def has_reached(self, stage: str) -> bool:
        """The stages are 'times', 'steady' and 'overall', in that order. The tables come after them all."""
        enough = {"times": 1, "steady": 2, "overall": 3}[stage]
        return bool(self.overall or len(self.timings) >= enough or any(each.rows for each in self.graphs))

    def can_hold(self, delegate: Delegate) -> bool:
        known = self.delegates.get(delegate.name)
        return self.is_announced or not (known and is_of_another_model(known, delegate))

    def note_delegate(self, delegate: Delegate) -> None:
        # An exception names its delegate only in its later lines.
        if UNNAMED in self.delegates and (delegate.failure, delegate.opengl_fallback) != (None, None):
            self.note_delegate(replace(self.delegates.pop(UNNAMED), name=delegate.name))
        if known := self.delegates.get(delegate.name):
            self.delegates[delegate.name] = merged(known, delegate)
        elif len(self.delegates) < MOST_DELEGATES:
            self.delegates[delegate.name] = delegate

    def finish(self) -> list[LoggedRun]:
        """Tables pasted one after another, with nothing between them, are runs of their own."""
        groups: list[list[GraphTables]] = []
        for tables in self.graphs:
            if tables.title and groups:
                groups[-1].append(tables)
            elif tables.rows or tables.time or tables.is_start_up:
                groups.append([tables])
        profiles = [group for group in groups if not group[0].is_start_up]
        run = self._without_tables(has_start_up=len(profiles) < len(groups), has_tables=bool(profiles))
        if not profiles:
            return [run] if run.time or run.delegates or run.remarks else []
        later = [LoggedRun(kind="benchmark", tool=run.tool, line=group[0].line) for group in profiles[1:]]
        return [_with_tables(each, *group) for each, group in zip([run, *later], profiles, strict=True)]

    def _without_tables(self, has_start_up: bool, has_tables: bool) -> LoggedRun:
        time, remarks = self.overall or (self.timings[-1] if self.timings else None), []
        if not self.overall and len(self.timings) == 1 and self.is_warming_up:
            remarks.append("The log ends after the warm-up, so this time is not the steady state.")
        if has_start_up and not has_tables:
            remarks.append("Its only tables are those of initialization, which say nothing about a call.")
        elif time and not has_tables:
            remarks.append("It has no op table: benchmark_model's --enable_op_profiling=true adds one.")
        return LoggedRun(
            kind="benchmark",
            tool="benchmark_model" if time or self.graphs else "LiteRT",
            line=self.line,
            runtime="litert",
            time=time,
            threads=self.threads,
            delegates=tuple(self.delegates.values()),
            remarks=tuple(remarks),
        )


def _with_tables(run: LoggedRun, main: GraphTables, *inner: GraphTables) -> LoggedRun:
    types, remarks = main.types(), list(run.remarks)
    if main.title:
        remarks.append(f"These tables are for {main.title} alone, not for the whole model.")
    # An inner graph's time is already in the row of the loop or delegate that runs it.
    totals = [(tables.title, rows) for tables in inner if (rows := tables.types())]
    totals.sort(key=lambda each: -sum(row.ms for row in each[1]))
    for title, rows in totals[:MOST_INNER_GRAPHS]:
        ms, top = milliseconds(sum(row.ms for row in rows)), rows[0]
        remarks.append(f"{title} takes {ms} ms of that, led by {top.type} at {exact_percent(top.share)}.")
    for row in types:
        if FLEX.search(row.type):
            nodes = count(row.count, "Flex node")
            remarks.append(f"{nodes} fell back to TensorFlow's kernels: {row.share:.3%} of the time.")
    # Types are rounded once and nodes one by one, so the types give the better total.
    coverage = sum(row.share for row in types)
    if coverage > 1.1:
        remarks.append(f"The shares add up to {coverage:.0%}: rows of more than one table may be mixed.")
    whole_order = len(main.run_order) == len(main.nodes) and all(n.times_called == 1 for n in main.run_order)
    return replace(
        run,
        runtime="litert" if main.is_litert or not types else "tensorflow",
        time=run.time or main.time,
        ops=tuple(main.ops()),
        types=tuple(types),
        run_order=tuple(node.name or "" for node in main.run_order) if whole_order else (),
        coverage=min(1.0, coverage) if types else None,
        remarks=tuple(remarks),
    )
