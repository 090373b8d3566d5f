"""What every verb does first and last: read the model, describe the run, and fail with what is known."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from slowpath.backends.tensorflow.keras_setup import caveats_of, loss_in_words, make_ready, with_options
from slowpath.diagnose.findings import diagnoses_of, measured_evidence, static_evidence
from slowpath.diagnose.gpu import add_gpu_findings
from slowpath.engine.describe import describe_run
from slowpath.formats.keras.model import KerasModel
from slowpath.formats.model import Model
from slowpath.formats.output import Destination
from slowpath.formats.recognise import read_model
from slowpath.graph.dataflow import compiled_with_free_shapes
from slowpath.graph.view import Graph
from slowpath.measure.inputs.workload import Request
from slowpath.measure.loaded import LoadedModel, Subject
from slowpath.measure.pool import WorkerPool, open_pool
from slowpath.measure.probes import Probes
from slowpath.passes.base import Pass
from slowpath.processes.scratch import no_room
from slowpath.results.errors import CannotRun, SlowpathError
from slowpath.results.options import Options, PathLike
from slowpath.results.report import Report
from slowpath.results.wording import listed, release_of
from slowpath.rules import find_rule, rules_except
from slowpath.rules.rule import Diagnosis, Evidence, Rule, Trials
from slowpath.traces.sources import refuse_log

SUFFIXES = {".keras": {".keras"}, ".h5": {".h5", ".hdf5"}}  # Keras picks its loader by them
SERVING_CAVEAT = "With XLA in the model, TF Serving on a CPU needs --xla_cpu_compilation_enabled."


def _read(path: PathLike) -> Model:
    try:
        return read_model(path)
    except SlowpathError:
        refuse_log(path)
        raise


class Job:
    """One verb on one model, and the report that it fills in."""

    def __init__(
        self, command: str, path: PathLike | Model, options: Options, diagnoses: bool = True
    ) -> None:
        self.options = options
        self.rules = rules_except(options.ignore) if diagnoses else []
        self.allowed = {find_rule(name).name for name in options.allow}
        self.model = with_options(path if isinstance(path, Model) else _read(path), options)
        self.graph = self.model.graph(options.signature)
        # What a Keras model takes is only sure once it is loaded.
        self.request = Request() if self.graph.network else Request.read(self.graph, options)
        self.report = Report(command, os.fspath(path.path if isinstance(path, Model) else path))
        environment = self.report.environment
        environment.slowpath, environment.format = version("slowpath"), self.model.format
        environment.saved_by, environment.signature = self.model.saved_by, self.graph.signature
        environment.keras = self.model.keras_version if isinstance(self.model, KerasModel) else None
        self._probes: dict[LoadedModel, Probes] = {}
        self._describe_graph()
        self.report.caveats += self.model.remarks
        if self.model.path.name.isdecimal() and self.model.path.name not in self.report.input:
            self.caveat(f"Version {self.model.path.name}, the highest in the folder, was used.")
        if command in ("check", "fix") and options.signature is None:
            self._note_other_signatures()

    def _describe_graph(self) -> None:
        self.report.op_counts = dict(Counter(op.type for op in self.graph.ops))
        environment, inputs = self.report.environment, self.graph.inputs
        shapes = {name: self.request.shapes.get(name, tensor.shape) for name, tensor in inputs.items()}
        environment.shapes = {name: None if shape is None else list(shape) for name, shape in shapes.items()}
        environment.dtypes = {name: tensor.dtype for name, tensor in inputs.items()}

    def open(self, pool: WorkerPool) -> None:
        """Replace a Keras model's outline by the ops that it runs."""
        if not isinstance(self.model, KerasModel):
            return
        ready = make_ready(pool, self.model)
        self.model, self.graph, self.request = ready.model, ready.model.graph(), ready.request
        self._describe_graph()
        self.report.environment.loss = loss_in_words(ready.model)
        for sentence in [*ready.caveats, *caveats_of(ready.model)]:
            self.caveat(sentence)

    def rewrites_for(self, rule: Rule, graph: Graph, runtime: str | None = None) -> list[Pass]:
        """A Keras model is rewritten by its layers, never op by op. `runtime` is for a converted graph."""
        proposed = rule.propose(graph, runtime or self.model.runtime)
        return [each for each in proposed if not (graph.network and each.matches)]

    def _note_other_signatures(self) -> None:
        covered = {op.ref for op in self.graph.heavy_ops}
        others = [
            name
            for name in self.model.signatures
            if any(op.ref not in covered for op in self.model.graph(name).heavy_ops)
        ]
        if others:
            names = listed(others, most=8)
            self.caveat(f"Only signature {self.graph.signature} was examined; --signature takes {names} too.")

    def tolerance_for(self, rewrite: Pass) -> float:
        return rewrite.tolerance if self.options.tolerance is None else self.options.tolerance

    def output(self, path: PathLike | None) -> Destination | None:
        """None for a live model, which is returned and not written."""
        if self.model.host and self.model.keras is None:
            raise SlowpathError("A tf.function cannot be rewritten.", "Give a Keras model or a SavedModel.")
        if self.model.host and path is not None:
            raise SlowpathError("A live model is returned, not written.", "Save the result's `model`.")
        if not self.model.host and path is None:
            raise SlowpathError("There is nowhere to write the result.", "Give `output`.")
        if (
            path
            and self.model.keras
            and Path(path).suffix.lower() in {".keras", ".h5", ".hdf5"} - SUFFIXES[self.model.suffix]
        ):
            raise SlowpathError(
                f"{path} is named as another format than the input's.",
                f"End its name in {self.model.suffix}.",
            )
        return None if path is None else self.destination(path)

    def destination(self, path: PathLike, other: Model | None = None, is_folder: bool = False) -> Destination:
        sources = [model.stored_in for model in (self.model, other) if model and not model.host]
        sources += [Path(self.options.inputs)] if self.options.inputs else []
        return Destination(path, sources, self.options.force, is_folder or self.model.path.is_dir())

    def caveat(self, sentence: str) -> None:
        if sentence not in self.report.caveats:
            self.report.caveats.append(sentence)

    @contextmanager
    def pool(self, opens: bool = True) -> Iterator[WorkerPool]:
        """A model that was read but cannot run still gets its static report, on the error."""
        try:
            here = replace(self.options, device="cpu") if self.options.target else self.options
            with open_pool(here, self.model.runtime, self.model.keras, self.model.host) as pool:
                if opens and self.graph.network:
                    pool.start_spares(1 if self.report.command == "check" else 2)
                    self.open(pool)
                yield pool
        except OSError as error:
            raise no_room(error.strerror or error) from None
        except CannotRun as error:
            if (
                self.model.saved_by
                and (measuring := pool.runtime_version)
                and release_of(measuring) < release_of(self.model.saved_by)
            ):
                error.next_step = (
                    f"TensorFlow {self.model.saved_by} saved it, and {measuring} is older. {error.next_step}"
                )
            if self.report.time is None:
                self.diagnose(self.static_evidence())
            self.report.error = error.failure
            error.report = self.report
            raise

    def static_evidence(self) -> Evidence:
        return static_evidence(self.graph, self.model.runtime, self.options)

    def probes(self, whole: LoadedModel) -> Probes:
        return self._probes.setdefault(whole, Probes(whole))

    def _evidence(self, subject: Subject, trials: Trials) -> Evidence:
        probes = self.probes(subject) if isinstance(subject, LoadedModel) else None
        return measured_evidence(subject, probes, trials, self.options)

    def is_worth_trying(self, rule: Rule, subject: Subject, trials: Trials | None = None) -> bool:
        """Whether the measurements give a reason to try what the rule proposes. Most rules need none."""
        if rule.suspects is None:
            return True
        evidence = self._evidence(subject, trials or Trials())
        if rule.is_fallback:
            others = diagnoses_of([each for each in self.rules if not each.is_fallback], evidence)
            evidence = replace(evidence, explained=[f for each in others.values() for f in each.findings])
        return rule.suspects(evidence)

    def where_it_shows(self, rule: Rule, whole: LoadedModel) -> LoadedModel:
        single = self.probes(whole).lagging_batch_1 if rule.shows_at_batch_1 else None
        return single.whole if single else whole

    def diagnose(self, evidence: Evidence) -> None:
        diagnoses = [self._for_keras(rule, each) for rule, each in diagnoses_of(self.rules, evidence).items()]
        report = self.report
        report.findings = sorted(
            (each for d in diagnoses for each in d.findings), key=lambda each: -(each.share or 0)
        )
        report.notes = [each for diagnosis in diagnoses for each in diagnosis.notes]
        report.switches = [each for diagnosis in diagnoses for each in diagnosis.switches]

    def _for_keras(self, rule: Rule, diagnosis: Diagnosis) -> Diagnosis:
        """Whoever has a live model has its source too, and is told the edit."""
        if not self.graph.network or not diagnosis.findings:
            return diagnosis
        rewrites = self.rewrites_for(rule, self.graph)
        advice = rewrites[0].in_source if rewrites and self.model.host else ""
        can_fix = bool(rewrites and self.model.keras)
        diagnosis.findings = [
            replace(each, message=f"{each.message} {advice}".rstrip(), fixable=each.fixable and can_fix)
            for each in diagnosis.findings
        ]
        return diagnosis

    def diagnose_measured(self, subject: Subject, trials: Trials) -> None:
        profile = subject.profile
        if isinstance(subject, LoadedModel):
            self.report.time = subject.timing
        if profile:
            self.report.ops = list(profile.ops)
            self.report.environment.ceilings, self.report.environment.op_timing = (
                profile.ceilings,
                profile.method,
            )
        if isinstance(subject, LoadedModel) and profile and profile.method == "cut-out":
            self.caveat(
                "The runtime's profiler does not see this model's ops, so they were timed cut out alone."
            )
        evidence = self._evidence(subject, trials)
        if isinstance(subject, LoadedModel) and compiled_with_free_shapes(self.graph):
            evidence = replace(evidence, unseen_shape=subject.try_unseen_shape())
        self.diagnose(evidence)
        if isinstance(subject, LoadedModel) and evidence.device == "gpu":
            add_gpu_findings(self.report, subject, self.rules)

    def describe(self, subject: Subject, mention_version: bool = True) -> None:
        for sentence in describe_run(self.report, self.model, subject, mention_version):
            self.caveat(sentence)
