"""The code paths of ruy, LiteRT's matrix library: which a processor runs, and which one is in use."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from slowpath.results.machine import Machine, RuyTimes

TABLE = json.loads(Path(__file__).with_name("ruy.json").read_text())["paths"]
VARIABLE, PLAIN = "RUY_PATHS", "plain C++"
CLEAR_GAP = 4.0  # between plain C++ and the slowest vector path, for times to tell them apart


@dataclass(frozen=True)
class RuyPath:
    name: str
    bit: int
    is_supported: bool


def paths_of(machine: Machine) -> list[RuyPath]:
    """Those of its architecture, slowest first."""
    return [
        RuyPath(row["name"], int(row["bit"], 16), set(row["needs"]) <= set(machine.features))
        for row in TABLE
        if re.match(row["architectures"], machine.architecture or "", re.IGNORECASE)
    ]


def mask_of(machine: Machine) -> int | None:
    """RUY_PATHS as ruy reads it, with std::stoi and into one byte. 0 means detect; None crashes it."""
    number = re.match(r"\s*[+-]?(0x)?[0-9a-f]+", machine.variables.get(VARIABLE, "0"), re.IGNORECASE)
    return int(number[0], 16) & 0xFF if number and abs(int(number[0], 16)) < 2**31 else None


def forced_path(machine: Machine) -> RuyPath | None:
    """The highest bit wins, whether or not the processor has it."""
    mask = mask_of(machine) or 0
    return next((path for path in reversed(paths_of(machine)) if path.bit & mask), None)


def vector_times(times: Mapping[str, float | None]) -> dict[str, float]:
    """Of the paths that worked and were clearly faster than plain C++."""
    plain = times.get(PLAIN) or 0
    return {name: ms for name, ms in times.items() if ms and ms * CLEAR_GAP <= plain}


def is_plain(ms: float | None, times: RuyTimes) -> bool | None:
    """Whether a time is nearer to plain C++ than to any vector path. None if there is no telling."""
    known = times.yardstick or times.forced
    vector, plain = vector_times(known), known.get(PLAIN)
    return ms > math.sqrt(plain * max(vector.values())) if ms and plain and vector else None
