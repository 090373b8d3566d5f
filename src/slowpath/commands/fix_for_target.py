"""`fix --target`: keep what the target needs, on the strength of the prediction, once it is verified here."""

from __future__ import annotations

from dataclasses import replace

from slowpath.backends.tensorflow.dry_run import DryRun
from slowpath.diagnose.predict import predicting
from slowpath.engine.autotune_ops import proof_in_isolation
from slowpath.engine.export import hand_back_unchanged, note_unverified_signatures, publish
from slowpath.formats.model import Model
from slowpath.formats.output import Destination
from slowpath.formats.recognise import read_model
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.graph.view import Graph, Op
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.pool import WorkerPool
from slowpath.measure.runner import opened
from slowpath.measure.swaps import with_swaps_alone
from slowpath.measure.verify.reference import worst_of
from slowpath.passes.base import Choice, Pass, first_lowerings
from slowpath.passes.fusion.einsum_as_matmul import as_matrix_products
from slowpath.passes.precision.float32 import to_float32
from slowpath.results.errors import CannotRun, Reason, Refusal
from slowpath.results.findings import RewriteOutcome, in_words
from slowpath.results.measurements import Outputs
from slowpath.results.prediction import Prediction
from slowpath.results.report import Report
from slowpath.results.wording import count, listed
from slowpath.rules.gpu import missing_kernel
from slowpath.rules.precision import half_precision_on_cpu
from slowpath.rules.rule import Rule
from slowpath.workflows.on_the_cpu import outputs_of, run_original

NEEDS_A_CLOCK = (
    "Only a clock on the target can decide. Run fix there, or add --keep-slower and time the result."
)


def fix_for_target(job: Job, destination: Destination | None, keep_slower: bool = False) -> Report:
    with predicting(job) as (pools, prediction):
        pool = pools.runs
        fixing = _Fixing(job, pool, prediction)
        fixable = {finding.rule for finding in job.report.findings if finding.fixable}
        for rule in job.rules:
            if rule.name in fixable:
                fixing.follow(rule, keep_slower)
        if destination is None and fixing.model is job.model:
            hand_back_unchanged(job, fixing.original or run_original(job, pool))
        else:
            publish(job, fixing.original.pool if fixing.original else pool, fixing.model, destination)
    return job.report


class _Fixing:
    """`model` is the result so far. Each step is held to the original, which runs only if one needs it."""

    def __init__(self, job: Job, pool: WorkerPool, prediction: Prediction) -> None:
        self._job, self._pool, self._prediction = job, pool, prediction
        self._tolerance = 0.0
        self.model = job.model
        self.original: LoadedModel | None = None

    def follow(self, rule: Rule, keep_slower: bool) -> None:
        target, runtime = self._prediction.target, f"TensorFlow {self._prediction.tensorflow}"
        kept_for = f"Kept for {target.name} on a prediction, and not timed"
        if rule is half_precision_on_cpu.RULE:
            self._try(rule, to_float32(), f"{kept_for}: the {target.title} has no fast 16-bit arithmetic.")
        elif rule is missing_kernel.RULE:
            einsums = [op for op in self._lacking(self.model) if op.type == "Einsum"]
            self._try(rule, as_matrix_products(einsums), f"{kept_for}: {runtime} has every kernel it needs.")
        else:
            for rewrite in self._job.rewrites_for(rule, self._graph(self.model))[:1]:
                if keep_slower:
                    self._try(rule, rewrite, "Kept because of --keep-slower, and not timed.")
                else:
                    self._job.report.rewrites.append(
                        RewriteOutcome(rewrite.name, rule.name, False, NEEDS_A_CLOCK)
                    )

    def _try(self, rule: Rule, rewrite: Pass, why_kept: str) -> None:
        report = self._job.report
        choices = self._choices(rule, rewrite)
        if rewrite.matches and not choices:
            return
        outcome = RewriteOutcome(rewrite.name, rule.name, False, "", tuple(each.op.name for each in choices))
        try:
            candidate = self._write(rule, rewrite, choices)
        except (Refusal, CannotRun) as refusal:
            report.rewrites.append(replace(outcome, reason=refusal.message))
            return
        self.original = self.original or run_original(self._job, self._pool)
        tolerance = max(self._tolerance, self._job.tolerance_for(rewrite))
        outputs = self._verify(self.original, candidate, choices, tolerance)
        is_kept = outputs.verdict == "equal"
        if is_kept:
            self.model, self._tolerance, report.outputs = candidate, tolerance, outputs
            note_unverified_signatures(self._job, self.original.reference)
        reason = why_kept if is_kept else f"Its outputs are {outputs.verdict}: {outputs.reason}."
        report.rewrites.append(replace(outcome, kept=is_kept, reason=reason, outputs=outputs))

    def _choices(self, rule: Rule, rewrite: Pass) -> list[Choice]:
        self._job.report.rewrites += [
            RewriteOutcome(rewrite.name, rule.name, False, each.refusal.message, (each.op.name,))
            for each in rewrite.matches
            if each.refusal
        ]
        return first_lowerings(rewrite.matches, True)

    def _write(self, rule: Rule, rewrite: Pass, choices: list[Choice]) -> Model:
        if not rewrite.matches:
            self._require_leave(rule, in_words(rewrite.tradeoffs))
            result = rewrite.apply(self.model, self._pool)
            return opened(self._pool, result) if result.keras else result
        path = self._pool.new_path(f"candidate{self.model.suffix}")
        gives_up = self.model.write_replaced({each.op: each.lowering for each in choices}, path)
        self._require_leave(rule, in_words(gives_up))
        candidate, known = read_model(path), {op.name for op in self._lacking(self.model)}
        if new := {op.type for op in self._lacking(candidate) if op.name not in known}:
            raise Refusal(
                Reason.RUNTIME_FAILED,
                f"TensorFlow {self._prediction.tensorflow} lacks the kernel for {listed(sorted(new))} too.",
            )
        return candidate

    def _require_leave(self, rule: Rule, gives_up: str | None) -> None:
        if gives_up and rule.name not in self._job.allowed:
            raise Refusal(
                Reason.CHANGES_BEHAVIOUR, f"With it, {gives_up}. Add --allow {rule.name} to accept that."
            )

    def _verify(
        self, original: LoadedModel, candidate: Model, choices: list[Choice], tolerance: float
    ) -> Outputs:
        outputs = with_swaps_alone(original, candidate, outputs_of(original, candidate, tolerance))
        if outputs.verdict != "unproven" or not choices or self.model is not original.model:
            return outputs
        proof = worst_of([proof_in_isolation(original, choice, tolerance) for choice in choices])
        alone = f"{count(len(choices), 'rewritten op')} cut out alone, {proof.reason}"
        return replace(proof, reason=f"{alone}; for the whole model, {outputs.reason}", top1_agreement=None)

    def _graph(self, model: Model) -> Graph:
        return model.graph(self._job.graph.signature)

    def _lacking(self, model: Model) -> list[Op]:
        """The ops that have no kernel in the TensorFlow that --python names."""
        if not isinstance(model, TensorFlowModel):
            return []
        graph = self._graph(model)
        missing = DryRun(self._pool, model, graph, {}).missing_kernels(self._prediction.target) or ()
        return [graph.by_name[name] for each in missing for name in each.ops]
