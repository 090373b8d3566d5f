"""What all the hooks share: the one watch, and where each thread is."""

from __future__ import annotations

import threading
import time
from typing import Any

from .watch import Watch

now = time.perf_counter
watch = Watch(0)


class _Thread(threading.local):
    in_function = False
    in_step = False
    fitting: Any = None  # the Loop of the fit() under way
    is_streaming = False
    waited = 0.0
    graph_clock: Any = None  # a variable that adds up the waits inside a traced step


here = _Thread()
