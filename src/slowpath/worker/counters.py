"""What the operating system has counted for this process."""

from __future__ import annotations

import contextlib
import glob
import os
import time
from typing import Any


def process_counters() -> dict[str, Any]:
    """Seconds over all threads: on a core, and ready but waiting for one. Only Linux counts the second."""
    ran = waited = 0
    for path in glob.glob("/proc/self/task/*/schedstat"):
        with contextlib.suppress(OSError, ValueError), open(path) as file:  # the thread may have ended
            on_core, in_queue = map(int, file.read().split()[:2])
            ran, waited = ran + on_core, waited + in_queue
    return {"pid": os.getpid(), "ran": time.process_time(), "waited": waited / 1e9 if ran else None}
