"""What a backend proposes to a verb. The evaluator carries it out."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from slowpath.formats.model import Model
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Graph, Op
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.pool import WorkerPool
from slowpath.passes.base import Pass
from slowpath.results.measurements import Engaged
from slowpath.results.options import PathLike
from slowpath.results.prediction import Prediction

# No setting has been seen to make up for more than this, on top of what more threads can give.
OUT_OF_REACH = 4
# In a loader: from a dictionary of checked arrays to another. `predict` calls it.
PREDICT = ["", "", "def call_model(inputs):"]


@dataclass(frozen=True)
class Variation:
    """Another way to run a model: changed by a pass, in workers of other settings, or both."""

    pool: WorkerPool
    step: Pass | None = None
    change: tuple[str, str] | None = None  # the setting, and its value in words
    caveats: tuple[str, ...] = ()
    reach: float = math.inf  # it is not tried on a model that is more times slower than the leader
    objection: str = ""  # why it may not be tried


def switched(pool: WorkerPool, setting: str, title: str, is_on: bool, reach: float = math.inf) -> Variation:
    change = setting, f"{title} {'on' if is_on else 'off'}"
    return Variation(pool.variant(**{setting: is_on}), change=change, reach=reach)


@dataclass(frozen=True)
class Source:
    """A model for an optional runtime to convert. `timed` are the shapes in use, by the original's names."""

    model: Model
    graph: Graph
    original: Graph
    timed: list[dict[str, list[int]]]
    python: PathLike | None


@dataclass(frozen=True)
class Route:
    """One way from a source into a runtime."""

    step: Pass
    objection: str = ""  # why it may not be tried
    is_detour: bool = False  # through a third format, so it is tried after the others


@dataclass(frozen=True)
class SwitchKind:
    """A switch that `compare` can flip: how to run a model off and on, and how to tell that it engaged."""

    title: str
    sides: Callable[[Job, WorkerPool], tuple[Variation, Variation]]
    engaged: Callable[[LoadedModel], tuple[Engaged, str]]


@dataclass(frozen=True)
class Cast:
    step: Pass
    summary: str = "Asked for."
    if_refused: str = ""  # the next step
    needs_original: bool = False  # without it, a cast of a model that does not run is shipped as unproven
    is_for_gpu: bool = False
    remark_on: Callable[[Model], None] = lambda shipped: None


@dataclass(frozen=True)
class Imitation:
    """A pass that rounds as a target's switch would, and the job whose model it can edit."""

    job: Job
    step: Pass
    how: str


@dataclass(frozen=True)
class Forecast:
    """`job` is opened, and `pool` can run its model on this CPU."""

    job: Job
    pool: WorkerPool
    prediction: Prediction
    shapes: Shapes
    lacking_kernels: Callable[[Model], list[Op]] = lambda model: []
    imitate: Callable[[str], Imitation] | None = None
    ignored_rules: tuple[str, ...] = ()  # they are about a device that the target is not
