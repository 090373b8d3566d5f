"""The header and the rows of benchmark_model's tables, as text or CSV."""

from __future__ import annotations

import re
from dataclasses import dataclass

from slowpath.traces.text.numbers import (
    Unreadable,
    ambiguous,
    decimal_mark,
    is_number,
    number,
    percentage,
    readings,
    whole_number,
)
from slowpath.traces.text.tables import Layout

HEADER = re.compile(r"\[?node[ _]+type\b(?:[^\w\r\n]{1,200}(start|first|count)\b)?", re.IGNORECASE)
# Two percentages side by side and then the memory column: no other tool's rows look like that.
BARE_ROW = re.compile(
    r"%(?:[ \t]+\d+[.,]\d{3}%[ \t]+\d+[.,]\d{3}\s|([,;]) ?[\d.,]{1,9}%\1 ?[\d.,]{1,9}\1 ?\d)"
)
PERCENTAGE = re.compile(r"\d[\d.,]*(?:e-?\d+)? ?%")
OTHER_OUTPUTS = re.compile(r", [^\[\]]*(?=\](?::\d+)?$)")  # in "[first, second]:7"
GROUP = re.compile(r"(?:\d{3})+(?!\d)")


@dataclass(frozen=True)
class OpRow:
    """A node, which has a `name`, or all the `count` nodes of a type. `ms` is for one call of the model."""

    type: str
    ms: float
    share: float
    name: str | None = None
    count: int = 1
    times_called: int = 1


@dataclass(frozen=True)
class OpColumns:
    """`before` is the number of cells between the type and the share, which only a header tells."""

    layout: Layout
    is_summary: bool | None = None
    before: int | None = None
    extra: int = 0  # columns in front of the type, such as a spreadsheet's row numbers

    @classmethod
    def of_header(cls, line: str) -> OpColumns | None:
        if not (found := HEADER.search(line)) or "%" not in line or "avg" not in line.lower():
            return None
        if not found[1]:
            raise Unreadable("the columns of this op table are not in the order that benchmark_model prints")
        second, layout = found[1].lower(), Layout.of_header(line, found.start())
        extra = layout.body(line[: found.start()]).count(layout.delimiter or "\n")
        return cls(layout, second == "count", 3 if second == "start" else 2, extra)

    @classmethod
    def of_bare_row(cls, line: str) -> OpColumns | None:
        found = BARE_ROW.search(line)
        return cls(Layout(delimiter=found[1])) if found else None

    def row(self, line: str) -> OpRow | None:
        """None for a line that is no row. Types hold spaces and commas, so the shares are the anchor."""
        body = re.sub(r"(?<=\d) %", "%", self.layout.body(line))
        # The tool puts a space after each comma between cells, which leaves room for decimal commas.
        is_spaced = self.layout.delimiter == "," and "%, " in body and '"' not in body and not self.extra
        cells = [cell.strip() for cell in body.split(", ")] if is_spaced else self.layout.cells(body)
        # The start and the memory can be below zero, and neither is used.
        cells = [
            cell[1:] if cell[:1] == "-" and is_number(cell[1:]) else cell for cell in cells[self.extra :]
        ]
        shares = [at for at, cell in enumerate(cells) if PERCENTAGE.fullmatch(cell)]
        at = next((at for at in shares if at + 1 in shares), None)
        if at is None:
            if sum(is_number(cell.rstrip("%")) for cell in cells) >= 5 and self.before:
                raise Unreadable("it has no two percentages side by side, as each row of this table should")
            return None
        left, right = cells[:at], cells[at + 2 :]
        figures = next((index for index, cell in enumerate(right) if not is_number(cell)), len(right))
        name = self._name(right[figures:])
        is_summary = not name if self.is_summary is None else self.is_summary
        kind, times = self._split_left(left, is_summary)
        mark, share = decimal_mark(cells[at]), percentage(cells[at])
        # The tool groups nothing, and a spreadsheet that parts cells by semicolons leaves "12.5%" as text.
        if mark != "," and "," in times[-1] and len(readings(times[-1])) > 1:
            if self.layout.delimiter != ";":
                raise ambiguous(times[-1])
            mark = ","
        ms = number(times[-1], mark)
        if is_summary:
            return OpRow(kind, ms, share, count=max(1, whole_number(times[0])))
        calls = max(1, whole_number(right[figures - 1])) if figures >= 2 else 1
        name = name.replace("[Delegate]", kind)  # all that LiteRT's own summary calls a delegate's op
        return OpRow(kind, ms * calls, share, name or kind, times_called=calls)

    def _name(self, cells: list[str]) -> str:
        """A node is named for its first output. In CSV the tool writes a name's commas as tabs."""
        if not self.layout.delimiter:
            return OTHER_OUTPUTS.sub("", " ".join(cells))
        name = cells[0] if cells else ""
        is_split = name.count("[") + name.count("(") > name.count("]") + name.count(")")
        return OTHER_OUTPUTS.sub("", re.sub(r"\t ?| {2,}", ", ", ", ".join(cells) if is_split else name))

    def _split_left(self, cells: list[str], is_summary: bool) -> tuple[str, list[str]]:
        start = len(cells)
        while start and is_number(cells[start - 1]):
            start -= 1
        times = cells[start:]
        if self.layout.delimiter is None:  # thousands grouped with spaces have come apart
            for at in range(len(times) - 1, 1 if is_summary else 0, -1):
                if len(times) > (self.before or 2) and times[at - 1].isdigit() and GROUP.match(times[at]):
                    times[at - 1 : at + 1] = [times[at - 1] + times[at]]
        if not any(cells[:start]) or len(times) not in ((self.before,) if self.before else (2, 3)):
            raise Unreadable("its cells do not fit the columns of an op table")
        kind = (", " if self.layout.delimiter == "," else " ").join(cells[:start])
        return kind.removeprefix("Delegate/"), times
