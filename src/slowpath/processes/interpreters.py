"""Which Python interpreter does the measuring."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from slowpath.results.errors import SlowpathError
from slowpath.results.options import PathLike

HAS_ANY_PACKAGE = "import importlib.util, sys; sys.exit(not any(map(importlib.util.find_spec, sys.argv[1:])))"


def choose_interpreter(requested: PathLike | None, modules: Sequence[str]) -> str:
    """The one asked for, else the active environment's if it has one of `modules`, else slowpath's own."""
    if requested is not None:
        found = _executable(os.path.expanduser(requested))
        if found is None:
            raise SlowpathError(
                f"There is no Python interpreter at {requested}.",
                "Give --python the path of one, such as .venv/bin/python.",
            )
        return found
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if active and Path(active) != Path(sys.prefix):
        found = _executable(active)
        if found and _has_any(found, modules):
            return found
    return sys.executable


def lacking(interpreter: str, modules: tuple[str, ...]) -> tuple[str, ...]:
    """Those that it does not have. None of them is imported."""
    return tuple(each for each in modules if not _has_any(interpreter, [each]))


def _executable(path: str) -> str | None:
    inside = [os.path.join(path, name) for name in ("bin/python", "Scripts/python.exe", "python.exe")]
    found = next(filter(None, map(shutil.which, [path, *inside])), None)
    # Symbolic links stay unresolved: a virtual environment's python is one.
    return os.path.abspath(found) if found else None


def _has_any(interpreter: str, modules: Sequence[str]) -> bool:
    command = [interpreter, "-c", HAS_ANY_PACKAGE, *modules]
    try:
        return subprocess.run(command, capture_output=True, timeout=20, cwd=os.sep).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False
