"""All that the rest of slowpath may know of a runtime. A backend leaves out what its runtime lacks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from slowpath.backends.plans import Cast, Forecast, Route, Source, SwitchKind, Variation
from slowpath.formats.model import Model
from slowpath.graph.shapes import Shapes, Sizes
from slowpath.graph.view import Graph, Op, Tensor
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel, Subject
from slowpath.measure.pool import WorkerPool
from slowpath.measure.probes import Probes
from slowpath.measure.profile.per_op import Trace, trace_in_isolation
from slowpath.measure.runner import Call, Runner
from slowpath.passes.base import Pass
from slowpath.passes.gpu.placement import Placement
from slowpath.processes.worker import Worker
from slowpath.repro.script import Probe
from slowpath.results.errors import Rejected
from slowpath.results.machine import Machine
from slowpath.results.measurements import FirstRequest, KernelSet
from slowpath.results.options import PathLike
from slowpath.results.prediction import Target
from slowpath.results.report import Report
from slowpath.results.tuning import RunSettings
from slowpath.traces.join import Matcher


@dataclass(frozen=True)
class Speeds:
    """What is normal for a runtime, so that the rules call only the rest slow."""

    # The fraction of the roofline below which an op is slow. A light op's roofline is a plain copy.
    slow_heavy: float = 0.05
    slow_light: float = 0.05
    dispatch_ms: float = 0.02  # the cost of any call
    short_call_ms: float = 0.02  # a call this short is mostly dispatch, on any recent processor
    dilation_gain: float = 1.0  # what a dilated kernel saves, over the time of the copies that it replaces


@dataclass(frozen=True, eq=False)
class Backend:
    name: str  # as a model's `runtime`, and as the worker's folder
    title: str
    takes: str  # its models, in words
    package: str  # what to install
    modules: tuple[str, ...]  # an interpreter that can import any of them has the runtime
    # The imports and the body of a load.py, which ends in `plans.PREDICT`'s function. `path` is the model's.
    loader: Callable[[LoadedModel, RunSettings], tuple[list[str], list[str]]]
    worker_module: str = ""  # if that is not worker/NAME/runtime.py

    # Loading and calling
    opened: Callable[[Job, WorkerPool], Job] = lambda job, pool: job
    workaround: Callable[[WorkerPool, Rejected], tuple[WorkerPool, str] | None] = lambda pool, error: None
    other_kernels: Callable[[WorkerPool], WorkerPool | None] = lambda pool: None  # for the same model
    name_the_gpu: Callable[[Worker, Path], None] = lambda worker, scratch: None  # or raise, if it is none
    is_thread_safe: bool = False  # so that load.py needs a lock only for a model with state
    serves_batches: bool = False  # so a dynamic batch is measured at the size that a server sees
    loads_ops_of_refused_files: bool = False  # it refuses a whole file for one op that it dislikes
    default_threads: Callable[[Machine], tuple[int, bool]] = lambda machine: (1, False)  # and if it was set
    thread_advice: str = "Give it {0} threads."
    spins_threads: bool = False  # so that one thread too many is costly
    caveats: Callable[[Job, str | None], list[str]] = lambda job, version: []  # for any measured report

    # Profiling
    speeds: Speeds = Speeds()
    trace: Callable[[Runner, Graph, Call, Shapes, float], Trace | None] = trace_in_isolation
    observed_shapes: Callable[[Runner, Graph], Mapping[Tensor, Sizes]] = lambda runner, graph: {}
    shows_shapes_freely: bool = True  # False if it takes a slow, watched run
    partitions: Callable[[Runner, Graph], list[list[Op]] | None] = lambda runner, graph: None
    kernel_set: Callable[[Runner], KernelSet | None] = lambda runner: None  # of an op in isolation
    op_suffix: str = ""  # of the file for an op in isolation
    first_request: Callable[[LoadedModel], FirstRequest | None] = lambda loaded: None
    why_no_warm_up: Callable[[LoadedModel], str | None] = lambda loaded: None
    log_matcher: Matcher | None = None
    how_to_profile: Callable[[Job], str] = lambda job: ""  # on the device that its models are for
    # The body of a function in repro.py, given all the sides of the script and its folder.
    repro_side: Callable[[Probe, Sequence[Probe], Path], str] | None = None

    # `tune` and `compare`
    export: Callable[[Graph], Pass | None] = lambda graph: None  # to the format that it serves
    convert_from: Callable[[Model, Graph], Pass | None] = lambda model, graph: None  # another runtime's
    # In its place, for an optional runtime. That races only on request, and gets the others' rewrites too.
    routes: Callable[[Source], list[Route]] | None = None
    not_installed: Callable[[PathLike | None], str | None] = lambda python: None  # gives the install line
    lossy_passes: Callable[[LoadedModel], list[Pass]] = lambda loaded: []
    lossy_gain: float = 1.5  # what the best of those usually gains, by which the runtimes take turns
    unfit_for_lossy: frozenset[str] = frozenset()  # the names of clean-ups that must not come before them
    settings_to_try: Sequence[Callable[[Job, LoadedModel], Variation | None]] = ()
    other_device: Callable[[Job, LoadedModel], Variation | None] = lambda job, loaded: None
    switches: Mapping[str, SwitchKind] = field(default_factory=dict)
    # Where the delegates for a phone's GPU would run the ops, by their names in words, the current one first.
    gpu_placements: Callable[[Graph], Mapping[str, Placement]] | None = None
    has_xla: bool = False
    dilates_any_conv: bool = True  # False if some dilated convolutions have no kernel

    # `cast`, --target and `env`
    cast: Callable[[Job, WorkerPool, str, bool, Target | None], Cast] | None = None
    forecast: Callable[[Job, WorkerPool, Target], Forecast] | None = None
    examine: Callable[[Job, Subject, Machine], Machine] = lambda job, subject, machine: machine
    survey: Callable[[Machine, WorkerPool, Report], Machine] = lambda machine, pool, report: machine

    # Shipping. `finish` gets the names of the passes that made the model, and returns the files to copy.
    finish: Callable[[Job, WorkerPool, Model, Sequence[str], Probes | None], Path] = (
        lambda job, pool, model, steps, probes: model.path
    )
    loadable: Callable[[Job, LoadedModel], Path | None] = lambda job, loaded: None  # if load.py needs a copy
    variables: Callable[[LoadedModel], dict[str, str]] = lambda loaded: {}  # that its workers inherited
