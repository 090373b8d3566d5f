"""What pasted tables share: a prefix before each line, and a delimiter that the header gives away."""

from __future__ import annotations

import csv
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass

from slowpath.traces.text.blocks import Block
from slowpath.traces.text.cues import Cue
from slowpath.traces.text.numbers import Unreadable

MOST_ROWS, MOST_RUNS, MOST_PROBLEMS = 20_000, 50, 5
PREFIXES = (
    r"[>#]+|//",  # quoted or commented out
    r"\[?(?:\d{2,4}[-/.]){1,2}\d{2,4}[T _]+\d\d:\d\d[\d:.,]*(?:Z|[-+]\d\d:?\d\d)?\]?:?",
    r"\[?\d\d:\d\d:\d\d[\d.,]*\]?:?|\[ *\d+\.\d+\]",
    r"\d+[ -]+\d+ +[VDIWEF] [\w.-]+ *:|\d+-\d+ +[\w.-]+ +[\w.]+ +[VDIWEF] ",  # logcat, and Android Studio's
    r"(?:\d+-\d+/\S+ )?[VDIWEF]/[\w.-]+ *(?:\( *\d+\))?:",
    r"(?:INFO|WARNING|VERBOSE|ERROR):|\[INFO\]",
    r"(?:[IWE](?:\d{4} [\d:.]+ +\d+)? |native : )?\[?[\w/.]{1,200}\.(?:cc|h):\d+\]?",
)
KNOWN_PREFIX = re.compile(rf"(?:\s*(?:{'|'.join(PREFIXES)})){{0,6}}")
MARKDOWN_ESCAPE = re.compile(r"\\([\[\]_*<>%()])")


@dataclass(frozen=True)
class Layout:
    """How a table's lines are split. Without a `delimiter`, white space does it."""

    prefix: re.Pattern[str] = KNOWN_PREFIX
    delimiter: str | None = None

    @classmethod
    def of_header(cls, line: str, start: int) -> Layout:
        """Whatever stands before the first column, at `start`, will stand before the rows too."""
        beside = re.match(r"[^;|,]{0,200}?([;|,])", line[start:])
        delimiter = beside[1] if beside and len(beside[0].split()) <= 3 else None
        before = line[:start].rstrip('"*\\ \t')[:200]
        if before.endswith((",", ";")):  # no prefix, but columns that a spreadsheet put first
            return cls(KNOWN_PREFIX, before[-1])
        pieces = re.findall(r"\d+|[^\s\d]", before)
        learned = r"\s*".join(r"\d+(?!\d)" if piece.isdigit() else re.escape(piece) for piece in pieces)
        return cls(re.compile(rf"\s*{learned}|{KNOWN_PREFIX.pattern}") if pieces else KNOWN_PREFIX, delimiter)

    def body(self, line: str) -> str:
        prefix = self.prefix.match(line)
        return MARKDOWN_ESCAPE.sub(r"\1", line[prefix.end() if prefix else 0 :]).strip()

    def cells(self, body: str) -> list[str]:
        if self.delimiter is None:
            return [word.strip('"') for word in body.split()]
        cells = next(csv.reader([body], delimiter=self.delimiter, skipinitialspace=True), [])
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        return cells


class Problems:
    """The first few lines that could not be read. A `hint` is worth giving only if nothing else was read."""

    def __init__(self) -> None:
        self._first: list[str] = []
        self._more = 0
        self.hint: str | None = None

    def add(self, line: int, cause: object) -> None:
        if len(self._first) < MOST_PROBLEMS:
            self._first.append(f"Line {line} was left out: {cause}.")
        else:
            self._more += 1

    def sentences(self) -> tuple[str, ...]:
        return (*self._first, *([f"So were {self._more} more."] if self._more else []))


class LineReader(ABC):
    """Sees the lines that hold `cue`, and every line while a table is open, until it is full."""

    def __init__(self, cue: Cue, problems: Problems) -> None:
        self._cue, self._problems = cue, problems
        self.has_more = False

    def read(self, block: Block) -> None:
        if self.has_more:
            return
        for number, line in block.lines(self._cue, self._is_in_table):
            try:
                self._read_line(number, line)
            except Unreadable as cause:
                self._problems.add(number, cause)
            if self._is_full():
                self.has_more = True
                return

    @abstractmethod
    def _read_line(self, number: int, line: str) -> None: ...

    def _is_in_table(self) -> bool:
        return False

    def _is_full(self) -> bool:
        return False
