"""Whether a candidate's outputs are the original's, and by which tolerance or metric."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from slowpath.engine import proofs, tradeoffs
from slowpath.engine.candidate import Candidate
from slowpath.graph.view import Shape
from slowpath.job import Job
from slowpath.measure.inputs.port_map import PortMap
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.verify.accuracy import FAR_OFF, Accuracy
from slowpath.measure.verify.metrics import metric_of
from slowpath.measure.verify.outputs import EXACT, PRECISION_CHANGE, Rounding
from slowpath.measure.verify.reference import Reference
from slowpath.measure.verify.resizing import Resized
from slowpath.passes.base import Pass
from slowpath.results.findings import Tradeoff
from slowpath.results.measurements import Outputs


class Verifier:
    def __init__(self, job: Job, original: Candidate) -> None:
        self.job, self.original = job, original
        self._resizing = tradeoffs.ResizeCheck(self.original)
        self._across_formats: Reference | None = None
        self._metric = metric_of(job.options)

    @cached_property
    def accuracy(self) -> Accuracy:
        return Accuracy(self.original.loaded.runner, self.original.loaded.workload, self._metric)

    def check_the_metric(self) -> None:
        """One that cannot work is refused before the race."""
        if self._metric and self.original.runs:
            self.accuracy  # noqa: B018

    def tolerance(self, steps: Sequence[Pass]) -> float:
        given = self.job.options.tolerance
        usual = (PRECISION_CHANGE if step.requantizes else step.tolerance for step in steps)
        return max(usual, default=EXACT) if given is None else given

    def verify(self, base: Candidate, new: Candidate) -> Outputs:
        """The whole model's outputs, within what the steps between the two may change."""
        tolerance, rounding = self._terms(base, new)
        if not base.runs:
            return proofs.by_interface(base.model, new.model, tolerance)
        runner = new.loaded.runner
        if runner.model.has_state and not base.loaded.model.has_state:
            return Outputs("different", None, tolerance, proofs.NEW_STATE)
        scored = self.accuracy.on_held_out_rows(runner) if self._is_scored(new) else None
        if scored and scored.verdict != "equal":
            return scored
        tolerance = scored.tolerance if scored else tolerance
        if any(step.converts for step in new.recipe.since(base.recipe)):
            ports = self.ports(new)
            outputs = self._reference(base, ports).check_matched(runner, ports, tolerance, rounding, scored)
        else:
            outputs = self._at_its_shapes(base, new).check(
                runner, tolerance, proofs.may_retype(new), rounding, scored
            )
        is_rounded = outputs.lossy or any(step.requantizes or step.widens for step in new.recipe.steps)
        if self._metric and is_rounded and not scored and outputs.verdict != "different":
            outputs = self.accuracy.held_to_the_bar(runner, outputs)
        return proofs.labelled(outputs, new)

    def verify_unrelated(self, first: LoadedModel, second: LoadedModel) -> Outputs:
        """For two models of which neither need have been made from the other."""
        first.pool.say("Comparing the outputs")
        ports, given = PortMap.of(first.graph, second.graph, with_outputs=True), self.job.options.tolerance
        if self._metric:
            accuracy = Accuracy(first.runner, first.workload, self._metric, scores_all=True)
            self.job.caveat(*(scored := accuracy.on_held_out_rows(second.runner)).caveats)
            return scored
        rounding = proofs.rounding_between(first, second, given is not None)
        usual = EXACT if rounding is Rounding.SAME else PRECISION_CHANGE
        reference = Reference(first.runner, first.workload, ports)
        outputs = reference.check_matched(second.runner, ports, usual if given is None else given, rounding)
        self.job.caveat(*outputs.caveats)
        if outputs.verdict == "different" and outputs.error and rounding is not Rounding.SAME:
            self.job.caveat(
                "--metric and --at-least, with --inputs, judge a lossy model by your own measure."
            )
        return proofs.labelled_between(outputs, first, second)

    def shapes_taken_by(self, result: Candidate) -> dict[str, Shape | None]:
        return self.resized(result).free_shapes(result.loaded.graph)

    def dropped_checks(self, new: Candidate) -> tuple[Tradeoff, ...]:
        ports = self.ports(new) if new.recipe.is_converted else None
        return tradeoffs.dropped_check(self._reference(self.original, ports), new, ports)

    def resized(self, new: Candidate) -> Resized:
        return self._resizing.of(new, *self._terms(self.original, new))

    def follows_resizes(self) -> bool | None:
        """Past the batch, in the original."""
        return self._resizing.goes_past_the_batch()

    def _terms(self, base: Candidate, new: Candidate) -> tuple[float, Rounding]:
        tolerance = self.tolerance(new.recipe.since(base.recipe))
        tolerance = FAR_OFF if self._is_scored(new) else tolerance
        return tolerance, proofs.rounding_of(base, new, tolerance, self.job.options.tolerance is not None)

    def _is_scored(self, new: Candidate) -> bool:
        return self._metric is not None and new.is_lossy

    def _at_its_shapes(self, base: Candidate, new: Candidate) -> Reference:
        """A result that declares the trade may fix sizes that the original leaves open."""
        loaded, graph = base.loaded, new.loaded.graph
        shapes = [[x.shape for x in each.inputs.values()] for each in (loaded.graph, graph)]
        if shapes[0] == shapes[1] or not any(each.kind == "resizing" for each in new.declared):
            return loaded.reference
        ports = PortMap.of(loaded.graph, graph, with_outputs=False)
        return Reference(loaded.runner, loaded.workload, ports, fixes_sizes=True)

    def _reference(self, base: Candidate, ports: PortMap | None) -> Reference:
        if ports is None:
            return base.loaded.reference
        assert base is self.original
        self._across_formats = self._across_formats or Reference(
            base.loaded.runner, base.loaded.workload, ports
        )
        return self._across_formats

    def ports(self, converted: Candidate) -> PortMap:
        graph, model = self.original.loaded.graph, converted.model
        return PortMap.of(graph, model.graph_like(graph), with_outputs=True)
