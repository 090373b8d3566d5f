"""What the GPU delegate makes of a .tflite."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from slowpath.results.measurements import Engaged
from slowpath.results.wording import count, listed, percent

CpuPart = Literal["none", "start", "end", "both ends", "all"]


@dataclass(frozen=True)
class OpGroup:
    """Of one type, with one reason."""

    type: str
    reason: str
    ops: tuple[str, ...]


@dataclass(frozen=True)
class OlderLimit:
    """Of the delegate that runs on OpenCL or OpenGL. It is always a prediction."""

    apis: tuple[str, ...]
    reason: str
    ops: tuple[str, ...]
    fails_whole: bool


@dataclass(frozen=True)
class GpuRun:
    """In one precision. `error` is the worst relative L2 error against the CPU, if it is finite."""

    error: float | None = None
    skipped: str | None = None  # why it was not run
    ms: float | None = None  # never on a software adapter

    @property
    def in_words(self) -> str:
        if self.error is None:
            return "not finite"
        return f"off by {self.error:.1e}" if self.error else "identical"


@dataclass(frozen=True)
class Delegation:
    """Of the `partitions` that it could take, the delegate takes the largest."""

    basis: Literal["measured", "predicted"]
    gpu_ops: int
    cpu_ops: int
    partitions: int
    cpu_share: float  # of the work, as counted from the file
    cpu_part: CpuPart
    crossing_bytes: int  # between the ops on the CPU and those on the GPU, in each call
    refused: tuple[OpGroup, ...] = ()
    miscomputed: tuple[OpGroup, ...] = ()  # it takes these, and is known to get them wrong
    rejection: str | None = None  # why it takes nothing of the file
    older_limits: tuple[OlderLimit, ...] = ()
    adapter: str | None = None
    is_software: bool | None = None
    float32: GpuRun | None = None
    float16: GpuRun | None = None

    @property
    def engaged(self) -> Engaged:
        return "no" if not self.gpu_ops else "partly" if self.refused or self.cpu_ops else "yes"

    @property
    def is_sound(self) -> bool:
        return self.engaged == "yes" and not self.miscomputed

    @property
    def outcome(self) -> str:
        """Of a rewritten file, whose refusals no finding lists."""
        types = listed(dict.fromkeys(each.type for each in self.refused), most=8)
        return self.summary + (f"; it still refuses {types}" if types and not self.rejection else "")

    @property
    def summary(self) -> str:
        if self.rejection:
            return f"it rejects the whole file, as {self.rejection}"
        taken = f"{self.gpu_ops} of {count(self.gpu_ops + self.cpu_ops, 'op')} on the GPU"
        if self.engaged != "partly":
            return taken
        where = {"start": "in one piece at the start", "end": "in one piece at the end"}
        return (
            f"{taken}; the CPU keeps {percent(self.cpu_share)} of the work, "
            f"{where.get(self.cpu_part, 'before and after the GPU')}, "
            f"and {self.crossing_bytes:,} bytes cross between them in each call"
        )
