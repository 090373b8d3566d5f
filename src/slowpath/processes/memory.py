"""Living under a limit on address space, as `ulimit -v` sets one."""

from __future__ import annotations

import contextlib
import importlib
import mmap
import os
import re
import sys

OUT_OF_MEMORY = re.compile(r"MemoryError|ResourceExhaustedError|bad_alloc|[Oo]ut of memory")
# These have other causes too, so they count only under a limit.
AT_THE_LIMIT = re.compile(r"Cannot allocate memory|Memory allocation|failed to map segment|start new thread")
M_ARENA_MAX = -8
NEEDED_MB = 300  # NumPy, SciPy and slowpath itself map 240
BLAS_THREADS = "OPENBLAS_NUM_THREADS"


def memory_limit() -> tuple[int, str] | None:
    """The tightest limit in bytes, and the command that sets it."""
    if sys.platform == "win32":
        return None
    import resource

    kinds = {"ulimit -v": resource.RLIMIT_AS, "ulimit -d": resource.RLIMIT_DATA}
    limits = [(resource.getrlimit(kind)[0], command) for command, kind in kinds.items()]
    return min((each for each in limits if each[0] != resource.RLIM_INFINITY), default=None)


def is_out_of_memory(error: str) -> bool:
    return bool(OUT_OF_MEMORY.search(error) or (AT_THE_LIMIT.search(error) and memory_limit()))


def or_raise_the_limit(next_step: str) -> str:
    """Under a limit, native code fails in many ways that do not mention memory."""
    if not (limit := memory_limit()):
        return next_step
    size, command = limit
    return f"`{command}` allows only {size / 1e6:,.0f} MB of memory, so try raising it. {next_step}".strip()


def load_blas_within_limit() -> None:
    """Raises MemoryError where OpenBLAS would exit, or retry for ever with the GIL held."""
    if not memory_limit():
        return
    try:
        mmap.mmap(-1, NEEDED_MB * 10**6, access=mmap.ACCESS_COPY).close()
    except OSError:
        raise MemoryError from None
    with contextlib.suppress(AttributeError):  # glibc would set 64 MB aside for each thread
        importlib.import_module("ctypes").CDLL(None).mallopt(M_ARENA_MAX, 1)
    given = os.environ.get(BLAS_THREADS)
    os.environ[BLAS_THREADS] = "1"  # each thread maps 80 MB more
    try:
        square = importlib.import_module("numpy").ones((256, 256))
        square @ square  # maps the buffer now, while there is room
        importlib.import_module("scipy.special")  # which brings a second OpenBLAS
    finally:  # workers inherit the variable, and must run as the user's programs do
        del os.environ[BLAS_THREADS]
        os.environ.update({} if given is None else {BLAS_THREADS: given})
