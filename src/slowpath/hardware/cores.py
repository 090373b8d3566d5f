"""How many cores this process may use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def affinity_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def quota_cores(root: Path = Path("/")) -> float | None:
    """The cores' worth of time that a container allows: the tightest limit of its control groups."""
    return min(filter(None, map(_quota, _control_groups(root))), default=None)


def _control_groups(root: Path) -> Iterator[Path]:
    """This process's and their ancestors. Inside a container, only the top one may be mounted."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            yield from (mount / each for each in (group, *group.parents))


def _quota(group: Path) -> float | None:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # cgroup v2, then v1
        try:
            quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
        except (OSError, ValueError):  # v2 writes "max" for no limit
            continue
        return quota / period if quota > 0 else None
    return None


def usable_cores() -> int:
    return min(affinity_cores(), math.ceil(quota_cores() or affinity_cores()))
