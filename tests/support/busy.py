"""A core that real loops keep busy."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

needs_affinity = pytest.mark.skipif(sys.platform != "linux", reason="pins processes to one core")


@contextmanager
def on_a_busy_core():
    """This thread and all that it starts share one core with two loops, however many cores there are."""
    cores = os.sched_getaffinity(0)
    with ExitStack() as stack:
        os.sched_setaffinity(0, {min(cores)})
        stack.callback(os.sched_setaffinity, 0, cores)
        # Each loop ends by itself if the tests are killed.
        spin = f"import os\nwhile os.getppid() == {os.getpid()}: pass"
        for _ in range(2):
            # Linux may share a core out by session, and each worker has its own.
            loop = stack.enter_context(subprocess.Popen([sys.executable, "-c", spin], start_new_session=True))
            stack.callback(loop.kill)
        yield
