"""Running one side of a reproduction script in the interpreter that it is meant for."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from slowpath.processes.worker import Settings, end_group


def time_side(settings: Settings, script: Path, side: int) -> float | None:
    """The milliseconds that it printed, or None if it failed."""
    with subprocess.Popen(
        [settings.interpreter, str(script), str(side)],
        env={**os.environ, **settings.variables},
        stdout=subprocess.PIPE,
        stderr=None if settings.verbose else subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            return float(process.communicate(timeout=settings.patience)[0].split()[-1])
        except (subprocess.TimeoutExpired, IndexError, ValueError):
            return None
        finally:
            end_group(process)
