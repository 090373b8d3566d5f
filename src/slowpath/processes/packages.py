"""What an interpreter has installed, learned without importing any of it."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass

from slowpath.processes.worker import START_UP_SECONDS
from slowpath.results.errors import SlowpathError
from slowpath.worker import packages


@dataclass(frozen=True)
class Installed:
    python: str
    modules: list[str]
    versions: dict[str, str]


def installed_in(interpreter: str, modules: Iterable[str]) -> Installed:
    command = [interpreter, packages.__file__, *modules]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=START_UP_SECONDS
        )
        return Installed(**json.loads(done.stdout.splitlines()[-1]))
    except (OSError, subprocess.TimeoutExpired, IndexError, TypeError, ValueError):
        raise SlowpathError(
            f"{interpreter} did not answer as a Python interpreter.",
            "Give --python the path of Python 3.7 or later, such as .venv/bin/python.",
        ) from None
