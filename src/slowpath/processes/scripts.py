"""Running a script of slowpath's making in the user's interpreter."""

from __future__ import annotations

import subprocess
from pathlib import Path

from slowpath.processes.worker import end_group


def run_script(interpreter: str, script: Path, patience: float) -> str:
    """What it printed, and how it ended if not well."""
    with subprocess.Popen(
        [interpreter, str(script)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as process:
        try:
            printed = process.communicate(timeout=patience)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            return f"(stopped after {patience:.0f} s)"
        finally:
            end_group(process)
    return printed + (f"(failed with exit status {process.returncode})" if process.returncode else "")
