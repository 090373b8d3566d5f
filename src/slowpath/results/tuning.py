"""What `tune` raced, and how to run the winner."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from slowpath.results.measurements import Outputs, Speedup

Status = Literal["winner", "finalist", "dropped", "failed", "skipped"]


@dataclass(frozen=True)
class RunSettings:
    """What has to be set for a candidate to run as it was timed. None is the runtime's own choice."""

    threads: int | None = None
    onednn: bool | None = None
    xnnpack: bool | None = None
    variables: dict[str, str] = field(default_factory=dict)
    device: str | None = None  # "gpu" if it has to be asked for


@dataclass(frozen=True)
class Entry:
    """One row of the ranking. `speedup` and `outputs` are against the original.

    A `dropped` entry ran and lost, a `failed` one could not be made, run or verified, and a `skipped` one
    was not tried. `reason` says why.
    """

    name: str
    runtime: str
    status: Status
    reason: str = ""
    rewrites: tuple[str, ...] = ()
    settings: RunSettings = field(default_factory=RunSettings)
    ms: float | None = None
    speedup: Speedup | None = None
    outputs: Outputs | None = None
    size_bytes: int | None = None


@dataclass(frozen=True)
class Gain:
    """What one pass or setting of the winner's gained in the heats, over the candidate without it."""

    name: str
    ratio: float


@dataclass(frozen=True)
class Layer:
    """What a lossy pass does to one layer alone."""

    name: str
    error: float | None  # relative L2, in the model's outputs. None if it is unusable, or was not probed
    gain: float | None  # the share of the call that it saves, where a profile shows that
    is_narrowed: bool = False


@dataclass(frozen=True)
class Tuning:
    """`ranking` has the winner first. `files` are what was written, and `loader` is the text of load.py."""

    ranking: tuple[Entry, ...]
    files: tuple[str, ...]
    loader: str
    gains: tuple[Gain, ...] = ()  # the largest first
    layers: tuple[Layer, ...] = ()  # if the winner has only some in fewer bits; the most worthwhile first
