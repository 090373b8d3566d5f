"""What an interpreter has installed, learned without importing any of it."""

from __future__ import annotations

import json
import subprocess
from dataclasses import dataclass

from slowpath.processes.interpreters import PACKAGES
from slowpath.processes.worker import START_UP_SECONDS
from slowpath.results.errors import SlowpathError
from slowpath.worker import packages


@dataclass(frozen=True)
class Installed:
    python: str
    modules: list[str]
    versions: dict[str, str]

    def has(self, runtime: str) -> bool:
        return any(module in self.modules for module in PACKAGES[runtime])


def installed_in(interpreter: str) -> Installed:
    command = [interpreter, packages.__file__, *{name for names in PACKAGES.values() for name in names}]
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
