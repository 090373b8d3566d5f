"""One rewrite on trial: written, verified, timed, and then kept or dropped."""

from __future__ import annotations

from dataclasses import dataclass, replace

from slowpath.engine.autotune_ops import OpAutotuner, proof_in_isolation
from slowpath.engine.export import note_unverified_signatures
from slowpath.job import Job
from slowpath.measure.loaded import LoadedModel, PerOpBenchmark, Subject
from slowpath.measure.runner import Runner
from slowpath.measure.swaps import with_swaps_alone
from slowpath.measure.timing.statistics import total_speedup
from slowpath.measure.verify.reference import interface_mismatch, worst_of
from slowpath.passes.base import Pass, PassContext, PassResult
from slowpath.results.errors import CannotRun, Reason, Refusal
from slowpath.results.findings import RewriteOutcome, in_words
from slowpath.results.measurements import Outputs, Speedup
from slowpath.results.wording import count


@dataclass
class Attempt:
    job: Job
    current: Subject
    rule: str
    rewrite: Pass
    keep_slower: bool
    also_at_batch_1: bool = False  # a win there is enough, if it does not lose at the batch in use

    def run(self) -> tuple[list[RewriteOutcome], Subject]:
        """What to report, with the main outcome first, and the model to go on with."""
        step, current = self.rewrite, self.current
        tuner, made = OpAutotuner(current, self._tolerance, self.keep_slower), None
        try:
            if isinstance(current, PerOpBenchmark) and not step.matches:
                raise Refusal(Reason.RUNTIME_FAILED, "It cannot be verified, as the model does not run.")
            made = step.run(current.model, PassContext(current.pool, tuner))
            outcome, result = self._dropped(step.no_match)
        except Refusal as refusal:
            outcome, result = self._dropped(refusal.message)
        left = [
            RewriteOutcome(step.name, self.rule, False, why, tuple(ops))
            for why, ops in tuner.left_alone.items()
        ]
        if made is None:
            return left or [replace(outcome, ops=step.ops)], current
        outcome, result = (
            self._judge_pieces(current, made)
            if isinstance(current, PerOpBenchmark)
            else self._judge_whole(current, made)
        )
        return [replace(outcome, ops=tuple(each.op.name for each in made.choices) or step.ops), *left], result

    @property
    def _tolerance(self) -> float:
        return self.job.tolerance_for(self.rewrite)

    def _dropped(
        self, reason: str, speedup: Speedup | None = None, outputs: Outputs | None = None
    ) -> tuple[RewriteOutcome, Subject]:
        return RewriteOutcome(self.rewrite.name, self.rule, False, reason, (), speedup, outputs), self.current

    def _judge_pieces(self, current: PerOpBenchmark, candidate: PassResult) -> tuple[RewriteOutcome, Subject]:
        if mismatch := interface_mismatch(current.model, candidate.model):
            return self._dropped(f"Its outputs are different: {mismatch}.")
        gains = {choice.op.name: choice.speedup for choice in candidate.choices if choice.speedup}
        timed = {*gains, *(part.name for each in candidate.choices if each.speedup for part in each.op.parts)}
        untouched_ms = sum(row.ms for row in current.profile.ops if row.name not in timed)
        speedup = total_speedup(list(gains.values()), untouched_ms)
        return self._decide(
            candidate, speedup, self._proof_alone(candidate), current.rewritten_as(candidate.model)
        )

    def _judge_whole(self, current: LoadedModel, candidate: PassResult) -> tuple[RewriteOutcome, Subject]:
        reference = current.reference
        current.pool.say(f"Verifying {self.rewrite.name}")
        try:
            runner = Runner(current.pool, candidate.model)
        except CannotRun as error:
            return self._dropped(f"The rewritten model does not load. {error.message}")
        outputs = reference.check(runner, self._tolerance)
        if outputs.verdict == "unproven" and candidate.choices:
            proof = self._proof_alone(candidate)
            outputs = replace(proof, reason=f"{proof.reason}; for the whole model, {outputs.reason}")
        outputs = with_swaps_alone(current, runner.model, outputs)
        if outputs.verdict == "equal":
            result = LoadedModel(runner, current.workload)
            speedup = current.speedup_of(result)
            single = current.speedup_at_batch_1(result) if self.also_at_batch_1 else None
            outcome, subject = self._decide(candidate, speedup, outputs, result, single)
            outcome = replace(outcome, speedup_at_batch_1=single)
        else:
            hint = " Real data, with --inputs, may settle that." if outputs.verdict == "unproven" else ""
            outcome, subject = self._dropped(
                f"Its outputs are {outputs.verdict}: {outputs.reason}.{hint}", None, outputs
            )
        if outcome.kept:
            note_unverified_signatures(self.job, reference)
        else:
            runner.close()
        return outcome, subject

    def _decide(
        self,
        candidate: PassResult,
        speedup: Speedup,
        outputs: Outputs,
        result: Subject,
        single: Speedup | None = None,
    ) -> tuple[RewriteOutcome, Subject]:
        effects = {each.effect for each in (speedup, single) if each}
        wins = "faster" in effects and "slower" not in effects
        verdict = f"{single} at batch 1, and otherwise {speedup}" if single else str(speedup)
        if not wins and not self.keep_slower:
            advice = " More --runs or --budget may settle that." if speedup.effect == "unknown" else ""
            return self._dropped(f"Against the original it is {verdict}.{advice}", speedup, outputs)
        cost = in_words(candidate.tradeoffs)
        if candidate.tradeoffs and self.rule not in self.job.allowed:
            reason = f"It is {verdict}, but {cost}. Add --allow {self.rule} to accept that."
            return self._dropped(reason, speedup, outputs)
        reason = f"It is {verdict}"
        reason += "" if wins else ", and kept because of --keep-slower"
        reason += f", but {in_words(candidate.tradeoffs)}." if candidate.tradeoffs else "."
        return RewriteOutcome(self.rewrite.name, self.rule, True, reason, (), speedup, outputs), result

    def _proof_alone(self, candidate: PassResult) -> Outputs:
        worst = worst_of(
            [proof_in_isolation(self.current, choice, self._tolerance) for choice in candidate.choices]
        )
        reason = f"{count(len(candidate.choices), 'rewritten op')} cut out alone, {worst.reason}"
        return replace(worst, reason=reason, top1_agreement=None)
