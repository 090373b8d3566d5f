"""The script that times one op alone. Whatever comes from a model enters it only through repr()."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from slowpath.formats.model import Model
from slowpath.graph.mutable import Lowering
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Op
from slowpath.processes.worker import Settings

SCRIPT = '''\
"""Times one op alone, with random weights. It needs only NumPy and the runtime."""

import os
import subprocess
import sys
import time

import numpy as np


{functions}

SIDES = [
{sides}
]

if len(sys.argv) > 1:
    call = SIDES[int(sys.argv[1])][1]()
    times, end = [], time.time() + 2
    while len(times) < 6 or time.time() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    print(1000 * np.median(times[2:]))
else:  # a process for each side, since switches are process-wide
    for number, (label, _, variables) in enumerate(SIDES):
        command = [sys.executable, __file__, str(number)]
        printed = subprocess.check_output(command, env=dict(os.environ, **variables))
        print("%s: %.3f ms" % (label, float(printed.split()[-1])), flush=True)
'''


@dataclass(frozen=True)
class Probe:
    """One op, run one way. `runtime` and `release` are those of the worker that measured it."""

    label: str
    model: Model
    op: Op
    shapes: Shapes
    settings: Settings
    runtime: str
    release: tuple[int, ...]
    xla: bool = False
    dtype: str | None = None
    lowering: Lowering | None = None


def write_script(probes: Sequence[Probe], side_of: Callable[[Probe], str], folder: Path) -> list[int]:
    """Writes repro.py, and returns each probe's number among its sides.

    `side_of` gives the body of a probe's function, or raises Refusal if its op cannot run in isolation.
    """
    sides: dict[tuple[str, str], Probe] = {}
    numbers = []
    for probe in probes:
        body = side_of(probe)
        key = (body, repr(probe.settings.variables))
        # Sides that differ only in their interpreter are one side, run in each.
        sides[key] = replace(probe, label=probe.op.type) if key in sides else probe
        numbers.append(list(sides).index(key))
    functions = [f"def side_{number}():\n{body}" for number, (body, _) in enumerate(sides)]
    rows = [
        f"    ({probe.label!r}, side_{number}, {variables}),"
        for number, ((_, variables), probe) in enumerate(sides.items())
    ]
    script = SCRIPT.format(functions="\n\n".join(functions), sides="\n".join(rows))
    (folder / "repro.py").write_text(script, encoding="utf-8")
    return numbers
