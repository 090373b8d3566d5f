"""The header and the rows of a kernel table from nsys or nvprof, as text or CSV."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from itertools import combinations

from slowpath.traces.text.numbers import (
    MICRO,
    MS_PER,
    NUMBER,
    Unreadable,
    decimal_mark,
    is_number,
    number,
    percentage,
    readings,
    whole_number,
)
from slowpath.traces.text.tables import Layout

SHARE_HEADING = re.compile(r"Time[ _]{0,2}\\?\(%\\?\)|\bTime(?=[ \t,;]+Total Time)", re.IGNORECASE)
HEADING = re.compile(
    r"(?P<share>Time ?\(%\)|Time(?= ?Total))|(?P<total>(?:Total )?Time)|(?P<calls>Num Calls|Instances|Calls)"
    r"|(?P<mean>Average|Avg)|(?P<grid>GridXYZ|BlockXYZ)|(?P<category>Category|Type)"
    r"|(?P<name>Name|Operations?|Range)|(?P<other>[A-Za-z]{3,})",
    re.IGNORECASE,
)
UNIT = re.compile(r"\( ?(ns|us|ms|s|nano|micro|milli)(?:ec|econds?|seconds?)? ?\)")
UNIT_WORDS = {"nano": "ns", "micro": "us", "milli": "ms"}
TIME = rf"({NUMBER}(?: \d{{3}}(?:[.,]\d+)?)?) ?(ns|us|ms|s)"
NVPROF_ROW = re.compile(
    rf"(?:(?<![\d.,])(?P<share>{NUMBER}) ?%\s+|^(?:GPU\s+activities:\s*)?)"
    rf"{TIME}\s+(?P<calls>\d[\d.,]*(?:e\+\d\d|(?: \d{{3}})*?))"
    rf"(?:\s+{NUMBER}(?: \d{{3}}(?:[.,]\d+)?)? ?[num]?s){{3,5}}\s+(?P<name>\S.*)"
)
UNITS_ROW = re.compile(r"%\s+([num]?s)(?:\s+[num]?s){3}")
NVPROF_CUE = r"%[ \t]+{0}[ \t]+\d+[ \t]+{0}".format(rf"[\d.,]{{1,12}}(?:[num]|{MICRO})?s")
NSYS_NAMES = ("void ", "volta_", "turing_", "ampere_", "maxwell_", "_xmma_", "nvjet_", "redzone_checker")
FIGURE = re.compile(rf"{NUMBER}%?")
MOST_GROUPS = 6


@dataclass(frozen=True)
class KernelRow:
    name: str
    ms: float
    share: float | None  # None where the cell is blank
    calls: int


@dataclass
class KernelColumns:
    """`roles` says what each column holds. `unit` is that of the total, where the cells carry none."""

    layout: Layout = field(default_factory=Layout)
    roles: list[str] = field(default_factory=list)
    tool: str | None = "nvprof"  # None for a table of API calls, ranges or copies, which look alike
    unit: str | None = None

    @classmethod
    def of_header(cls, line: str) -> KernelColumns | None:
        if not (share := SHARE_HEADING.search(line)):
            return None
        first = re.search(r"\b(?:Type|Name)\W{1,40}$", line[: share.start()], re.IGNORECASE)
        layout = Layout.of_header(line, (first or share).start())
        body = " ".join(layout.body(line).replace("_", " ").split())
        titles = layout.cells(body) if layout.delimiter else [body]
        headings = []
        for title in titles:
            found = [
                (each.lastgroup or "", each[0].lower()) for each in HEADING.finditer(UNIT.sub("", title))
            ]
            headings += (found[:1] or [("other", "")]) if layout.delimiter else found
        roles, words = [role for role, _ in headings], {word for _, word in headings}
        if not {"share", "total"} <= set(roles):
            return None
        if "name" in roles and not layout.delimiter:
            del roles[roles.index("name") + 1 :]
        if "instances" in words and ("name" in words or "category" in words):
            total = re.search(rf"time ?{UNIT.pattern}", body, re.IGNORECASE)
            return cls(layout, roles, "nsys", unit_in(total[0].lower()) if total else None)
        is_nvprof = {"time", "calls", "name"} <= words and not UNIT.search(body)
        return cls(layout, roles, "nvprof" if is_nvprof else None)

    @classmethod
    def of_bare_row(cls, line: str) -> KernelColumns | None:
        """nvprof's rows carry their units. One of nsys's is known by its arithmetic and its kernel's name."""
        if re.search(NVPROF_CUE, line) or ("GPU activities" in line and NVPROF_ROW.match(line.strip())):
            return cls()
        columns = cls(tool="nsys", unit="ns")
        try:
            return columns if any(name in line for name in NSYS_NAMES) and columns.row(line) else None
        except Unreadable:
            return None

    def row(self, line: str) -> KernelRow | None:
        """None for a line that is no row."""
        body = self.layout.body(line)
        if self.layout.delimiter:
            return self._delimited_row(self.layout.cells(body))
        if self.tool == "nsys":  # copied from its window, the cells carry units, as nvprof's do
            return self._spaced_row(body) or _row_with_units(body)
        if line.count("\t") == len(self.roles) - 1 and not re.search(NVPROF_CUE, line):
            return self._delimited_row([cell.strip(' "') for cell in line.split("\t")])
        if units := UNITS_ROW.fullmatch(body):  # under --normalized-time-unit
            self.unit, self.roles = units[1], [role for role in self.roles if role != "category"]
            return None
        if self.unit:
            return self._spaced_row(re.sub(r"^GPU\s+activities:", "", body))
        return _row_with_units(body.replace('"', ""))

    def _delimited_row(self, cells: list[str]) -> KernelRow | None:
        named = dict(zip(self.roles, cells, strict=False))
        if named.get("share") == "%":  # nvprof gives the units in a row of their own
            self.unit = self.unit or named.get("total")
            return None
        total = named.get("total", "")
        is_blank = named.get("share") == "" and (is_number(total) or re.fullmatch(TIME, total))
        if not (is_blank or FIGURE.fullmatch(named.get("share", "").replace(" %", "%"))):
            if sum(map(is_number, cells)) >= 4:
                raise Unreadable("its share of the time is not a number")
            return None
        last = len(self.roles) - 1
        if self.roles[last] == "name" and len(cells) > last:  # quotes around a name's commas get lost
            named["name"] = ", ".join(cells[last:])
        if not {"total", "calls", "name"} <= named.keys() or is_number(named["name"].partition(",")[0]):
            raise Unreadable(
                "its cells do not fit the header, as when a cell is empty or a number's commas are unquoted"
            )
        with_unit = re.fullmatch(TIME, total)
        total, unit = with_unit.groups() if with_unit else (total, self.unit)
        return self._row(named["share"], total, unit, named["calls"], named["name"])

    def _spaced_row(self, body: str) -> KernelRow | None:
        words = self.layout.cells(body)
        count = next((at for at, word in enumerate(words) if not FIGURE.fullmatch(word)), len(words))
        if count < 4:
            return None
        name = words[count + ("category" in self.roles) :]
        if not name:
            raise Unreadable("it ends before the kernel's name")
        figures = words[: count - 3 * self.roles.count("grid")]
        columns = sum(role not in ("grid", "category", "name") for role in self.roles)
        share, total, calls = _first_cells(figures, columns)
        return self._row(share, total, self.unit, calls, " ".join(name))

    def _row(self, share: str, total: str, unit: str | None, calls: str, name: str) -> KernelRow:
        if unit not in MS_PER:
            raise Unreadable("nvprof's row of units is missing from under the header")
        mark = decimal_mark(share)
        is_whole = (
            unit == "ns" and self.tool == "nsys" and any(map(float.is_integer, readings(total).values()))
        )
        ms = (whole_number(total) if is_whole else number(total, mark)) * MS_PER[unit]
        return KernelRow(name, ms, percentage(share) if share else None, whole_number(calls))


def unit_in(text: str) -> str | None:
    found = UNIT.search(text)
    return UNIT_WORDS.get(found[1], found[1]) if found else None


def _row_with_units(body: str) -> KernelRow | None:
    if not (found := NVPROF_ROW.search(body)):
        if re.search(rf"%\s+{TIME}\s+\d", body):
            raise Unreadable("it is cut off, or its cells are not those of a kernel table")
        return None
    share = found["share"]
    # A time that carries its unit is too small to be grouped, so it shows its own mark.
    ms = number(found[2], decimal_mark(share or found[2])) * MS_PER[found[3]]
    name = " ".join(found["name"].split())
    return KernelRow(name, ms, percentage(share) if share else None, whole_number(found["calls"]))


def _first_cells(figures: list[str], columns: int) -> tuple[str, str, str]:
    """The share, total and calls. Among spaces, a blank share shows only in the arithmetic of the rest."""
    share = figures[0]
    if len(figures) == columns and not (len(share) <= 3 and share.isdecimal()):  # no group of thousands
        return share, figures[1], figures[2]
    fits = {(share, *each) for each in _regrouped(figures[1:], decimal_mark(share))}
    fits = fits or {("", *each) for mark in ".," for each in _regrouped(figures, mark)}
    if len(figures) == columns and [each[0] for each in fits] != [""]:
        return share, figures[1], figures[2]
    if len(fits) != 1:
        raise Unreadable("its numbers do not fit the header's columns in exactly one way")
    return fits.pop()


def _regrouped(figures: list[str], mark: str | None) -> set[tuple[str, str]]:
    """With thousands grouped by spaces, the cells end where total = instances x average comes out right."""
    words, fits = figures[: 3 * MOST_GROUPS], set()
    for first, second, third in combinations(range(1, len(words) + 1), 3):
        cells = [" ".join(part) for part in (words[:first], words[first:second], words[second:third])]
        if not all(re.fullmatch(r"[^ ]+|[1-9]\d{0,2}( \d{3})+([.,]\d+)?", cell) for cell in cells):
            continue
        try:
            total, calls, mean = number(cells[0], mark), whole_number(cells[1]), number(cells[2], mark)
        except Unreadable:
            continue
        if total and abs(total - calls * mean) <= total * 0.002 + (calls if mean >= 100 else 0):
            fits.add((cells[0], cells[1]))
    return fits
