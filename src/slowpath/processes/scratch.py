"""Working folders. One that a killed process could not remove is removed by the next."""

from __future__ import annotations

import contextlib
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from slowpath.results.errors import SlowpathError

# Locks on folders do not reach across a network, so a folder is only ever judged where it was made.
MARK = f".locked-on-{platform.node()}"


def no_room(cause: object) -> SlowpathError:
    return SlowpathError(
        f"A working file could not be written: {cause}.", "Free some space, or point TMPDIR at a larger disk."
    )


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with contextlib.ExitStack() as stack:
        try:
            folder = stack.enter_context(locked_folder(Path(tempfile.gettempdir()), "slowpath-"))
        except OSError as error:
            raise no_room(error.strerror or error) from None
        yield folder


@contextlib.contextmanager
def locked_folder(parent: Path, prefix: str) -> Iterator[Path]:
    _remove_abandoned(parent, prefix)
    with (
        contextlib.ExitStack() as stack,
        tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as folder,
    ):
        with contextlib.suppress(OSError):  # not every file system has locks
            stack.enter_context(_lock(Path(folder)))
            Path(folder, MARK).touch()
        yield Path(folder)


def _remove_abandoned(parent: Path, prefix: str) -> None:
    for folder in parent.glob(f"{prefix}*"):
        with contextlib.suppress(OSError):
            if (folder / MARK).exists():
                with _lock(folder):
                    shutil.rmtree(folder)


@contextlib.contextmanager
def _lock(folder: Path) -> Iterator[None]:
    """Raises OSError while a live process holds it."""
    if sys.platform == "win32":
        raise OSError("folders cannot be locked")
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
