"""What `run` saw a script do."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    file: str
    line: int

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Predicts(Place):
    """The calls of predict() from one line. `direct_seconds` is set if each was a single batch."""

    calls: int
    call_seconds: float
    direct_seconds: float | None


@dataclass(frozen=True)
class Traces(Place):
    """One tf.function. `cause` is 'value', 'shape' or 'object' with its `argument`, 'remade', or empty."""

    name: str
    calls: int
    traces: int
    retracing_seconds: float
    steady_seconds: float
    cause: str
    argument: str


@dataclass(frozen=True)
class Loop(Place):
    """`kind` is a Keras method, or 'loop' for the script's own. Times are over `timed_steps`."""

    kind: str
    steps: int
    timed_steps: int
    seconds: float
    waiting_seconds: float


@dataclass(frozen=True)
class FirstModel(Place):
    is_training: bool


@dataclass(frozen=True)
class ScriptRun:
    """`seconds` count from the first watched call to the script's end."""

    status: int
    was_stopped: bool = False
    seconds: float = 0.0
    model: FirstModel | None = None
    predicts: tuple[Predicts, ...] = ()
    functions: tuple[Traces, ...] = ()
    loops: tuple[Loop, ...] = ()

    def share(self, seconds: float) -> float:
        return min(1.0, max(0.0, seconds) / max(self.seconds, 1e-9))
