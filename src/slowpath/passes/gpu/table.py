"""The ops that the GPU delegates have, from ops.csv. A composite op is listed by its own name."""

from __future__ import annotations

import csv
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from slowpath.graph.view import Op

USUAL_TYPES = ("float32", "float16", "int8", "uint8")
HIGHEST_RANK = 4
ANY_VERSION = sys.maxsize


@dataclass(frozen=True)
class Row:
    """Operands are given by their positions."""

    version: int  # the highest
    types: tuple[str, ...]  # beyond the usual ones
    ranks: range  # of the first operand
    stored: tuple[int, ...]  # these must be in the file
    stored_are: str
    fed: tuple[int, ...]  # and these must not
    older_version: int
    older_apis: tuple[str, ...]  # where the older delegate has a kernel for it


def name_of(op: Op) -> str:
    return str(op.attributes.get("composite") or op.type)


def row_of(op: Op) -> Row | None:
    return table().get(name_of(op))


@cache
def table() -> dict[str, Row]:
    lines = Path(__file__).with_name("ops.csv").read_text("utf-8").splitlines()
    return {cells["op"]: _row(cells) for cells in csv.DictReader(lines)}


def _row(cells: dict[str, str]) -> Row:
    lowest, highest = map(int, (cells["ranks"] or f"0-{HIGHEST_RANK}").split("-"))
    return Row(
        version=int(cells["version"] or ANY_VERSION),
        types=tuple(cells["types"].split()),
        ranks=range(lowest, highest + 1),
        stored=tuple(map(int, cells["stored"].split())),
        stored_are=cells["stored_are"],
        fed=tuple(map(int, cells["fed"].split())),
        older_version=int(cells["older_version"] or ANY_VERSION),
        older_apis=tuple(cells["older_apis"].split()),
    )
