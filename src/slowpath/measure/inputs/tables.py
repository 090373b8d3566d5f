"""A CSV or TSV file as rows of text, however it was saved."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from slowpath.formats.text import encoding_of
from slowpath.measure.inputs.dataset import evenly
from slowpath.results import limits
from slowpath.results.errors import SlowpathError

SUFFIXES = (".csv", ".tsv", ".txt")
DELIMITERS = "\t;,|"  # where there are tabs or semicolons, commas may be decimal
HEAD_BYTES, HEAD_ROWS = 2**16, 50


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """`rows` are all as wide, and start with any header. `total` counts those that were not kept too."""

    rows: list[Row]
    total: int
    titles: int  # lines above the table


def read_table(path: Path, has_text: bool, batch: int) -> Table:
    limits.GIVEN_INPUTS.check(path.stat().st_size, path)
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if not (encoding := encoding_of(head) if head else "utf-8"):
        raise SlowpathError(f"{path} is not text.", "Save it as CSV in UTF-8.")

    def rows(delimiter: str) -> Iterator[Row]:
        with path.open(encoding=encoding, errors="replace", newline="") as text:
            reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
            try:
                yield from (Row(reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
            except csv.Error as error:
                raise SlowpathError(
                    f"{path} is not CSV at row {reader.line_num}: {error}.", "Look for an unclosed quote."
                ) from None

    # csv.Sniffer would split 1,5;2,5 at its commas. numpy.savetxt parts numbers with spaces.
    widths = {each: _usual_width(rows(each)) for each in DELIMITERS + ("" if has_text else " ")}
    delimiter = next((each for each, width in widths.items() if width > 1), "\t")
    width = widths[delimiter]
    titles = next((at for at, row in enumerate(rows(delimiter)) if not _is_title(row, width)), 0)
    total = sum(1 for _ in rows(delimiter)) - titles
    if not total:
        raise SlowpathError(f"{path} is empty.", "Give a row for each example.")
    most = min(limits.SAMPLED_CELLS // width, limits.SAMPLED_BYTES * total // path.stat().st_size)
    wanted = set(evenly(range(titles, titles + total), max(most, batch + 1)))
    kept = [_as_wide(path, row, width) for at, row in enumerate(rows(delimiter)) if at in wanted]
    return Table(kept, total, titles)


def _usual_width(rows: Iterator[Row]) -> int:
    widths = Counter(len(row.cells) for row in islice(rows, HEAD_ROWS))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _is_title(row: Row, width: int) -> bool:
    """A comment or a caption. A header over an unnamed index starts with an empty cell."""
    filled = sum(bool(cell.strip()) for cell in row.cells)
    is_alone = filled == 1 < width and row.cells[0].strip()
    is_words = any(char.isalpha() or char == "#" for char in row.cells[0][:1])
    return is_words and bool(is_alone or (len(row.cells) != width and row.cells[0].startswith("#")))


def _as_wide(path: Path, row: Row, width: int) -> Row:
    if any(map(str.strip, row.cells[width:])):
        raise SlowpathError(
            f"{path} has {len(row.cells)} columns in row {row.line}, and {width} in most rows.",
            "Give each row the same columns, and put quotes around a value that holds the separator.",
        )
    return Row(row.line, row.cells[:width] + [""] * (width - len(row.cells)))
