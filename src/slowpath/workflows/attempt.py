"""One rewrite on trial: written, verified, timed, and then kept or dropped."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

from slowpath.formats.model import Model
from slowpath.formats.recognise import read_model
from slowpath.measure.runner import Runner
from slowpath.measure.statistics import total_speedup
from slowpath.measure.subject import InPieces, Subject, Whole
from slowpath.measure.swaps import with_swaps_alone
from slowpath.measure.verify import interface_mismatch, worst_of
from slowpath.results.errors import CannotRun, Refusal
from slowpath.results.findings import RewriteOutcome
from slowpath.results.measurements import Outputs, Speedup
from slowpath.results.wording import count
from slowpath.rewrites.rewrite import ModelRewrite, OpRewrite, Rewrite
from slowpath.workflows.choosing import Choice, choose_forms, proof_alone
from slowpath.workflows.job import Job
from slowpath.workflows.shipping import note_unverified_signatures


@dataclass(frozen=True)
class Candidate:
    model: Model
    gives_up: str | None = None
    choices: tuple[Choice, ...] = ()


@dataclass
class Attempt:
    job: Job
    current: Subject
    rule: str
    rewrite: Rewrite
    keep_slower: bool
    also_at_batch_1: bool = False  # a win there is enough, if it does not lose at the batch in use

    def run(self) -> tuple[list[RewriteOutcome], Subject]:
        """What to report, with the main outcome first, and the model to go on with."""
        if isinstance(self.rewrite, ModelRewrite):
            outcome, result = self._try_model(self.rewrite)
            return [replace(outcome, ops=self.rewrite.ops)], result
        if self.rewrite.as_one_group and isinstance(self.current, InPieces):
            return [self._dropped("It cannot be timed, as the model does not run.")[0]], self.current
        choices = choose_forms(self.current, self.rewrite, self._tolerance, self.keep_slower)
        chosen = tuple(choice for choice in choices if choice.lowering)
        left = self._left_alone([choice for choice in choices if not choice.lowering])
        if not chosen:
            return left, self.current
        outcome, result = self._try_ops(self.rewrite, chosen)
        return [replace(outcome, ops=tuple(choice.op.name for choice in chosen)), *left], result

    @property
    def _tolerance(self) -> float:
        return self.job.tolerance_for(self.rewrite)

    def _dropped(
        self, reason: str, speedup: Speedup | None = None, outputs: Outputs | None = None
    ) -> tuple[RewriteOutcome, Subject]:
        return RewriteOutcome(self.rewrite.name, self.rule, False, reason, (), speedup, outputs), self.current

    def _left_alone(self, choices: list[Choice]) -> list[RewriteOutcome]:
        by_reason: dict[str, list[str]] = defaultdict(list)
        for choice in choices:
            by_reason[choice.reason].append(choice.op.name)
        return [
            RewriteOutcome(self.rewrite.name, self.rule, False, why, tuple(ops))
            for why, ops in by_reason.items()
        ]

    def _try_model(self, rewrite: ModelRewrite) -> tuple[RewriteOutcome, Subject]:
        if isinstance(self.current, InPieces):
            return self._dropped("It cannot be verified, as the model does not run.")
        self.current.bench.say(f"Trying {rewrite.name}")
        try:
            candidate = Candidate(rewrite.apply(self.current.model, self.current.bench), rewrite.gives_up)
        except Refusal as refusal:
            return self._dropped(refusal.message)
        return self._judge_whole(self.current, candidate)

    def _try_ops(self, rewrite: OpRewrite, chosen: tuple[Choice, ...]) -> tuple[RewriteOutcome, Subject]:
        model, bench = self.current.model, self.current.bench
        bench.say(f"Writing {rewrite.name}")
        path = bench.new_path(f"candidate{model.suffix}")
        try:
            gives_up = model.write_replaced(
                {each.op: each.lowering for each in chosen if each.lowering}, path
            )
        except Refusal as refusal:
            return self._dropped(refusal.message)
        candidate = Candidate(read_model(path), gives_up, chosen)
        if isinstance(self.current, InPieces):
            return self._judge_pieces(self.current, candidate)
        return self._judge_whole(self.current, candidate)

    def _judge_pieces(self, current: InPieces, candidate: Candidate) -> tuple[RewriteOutcome, Subject]:
        if mismatch := interface_mismatch(current.model, candidate.model):
            return self._dropped(f"Its outputs are different: {mismatch}.")
        gains = {choice.op.name: choice.speedup for choice in candidate.choices if choice.speedup}
        timed = {*gains, *(part.name for each in candidate.choices if each.speedup for part in each.op.parts)}
        untouched_ms = sum(row.ms for row in current.profile.ops if row.name not in timed)
        speedup = total_speedup(list(gains.values()), untouched_ms)
        return self._decide(
            candidate, speedup, self._proof_alone(candidate), current.rewritten_as(candidate.model)
        )

    def _judge_whole(self, current: Whole, candidate: Candidate) -> tuple[RewriteOutcome, Subject]:
        reference = current.reference
        current.bench.say(f"Verifying {self.rewrite.name}")
        try:
            runner = Runner(current.bench, candidate.model)
        except CannotRun as error:
            return self._dropped(f"The rewritten model does not load. {error.message}")
        outputs = reference.check(runner, self._tolerance)
        if outputs.verdict == "unproven" and candidate.choices:
            proof = self._proof_alone(candidate)
            outputs = replace(proof, reason=f"{proof.reason}; for the whole model, {outputs.reason}")
        outputs = with_swaps_alone(current, runner.model, outputs)
        if outputs.verdict == "equal":
            result = Whole(runner, current.workload)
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
        candidate: Candidate,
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
        if candidate.gives_up and self.rule not in self.job.allowed:
            reason = f"It is {verdict}, but {candidate.gives_up}. Add --allow {self.rule} to accept that."
            return self._dropped(reason, speedup, outputs)
        reason = f"It is {verdict}"
        reason += "" if wins else ", and kept because of --keep-slower"
        reason += f", but {candidate.gives_up}." if candidate.gives_up else "."
        return RewriteOutcome(self.rewrite.name, self.rule, True, reason, (), speedup, outputs), result

    def _proof_alone(self, candidate: Candidate) -> Outputs:
        worst = worst_of([proof_alone(self.current, choice, self._tolerance) for choice in candidate.choices])
        reason = f"{count(len(candidate.choices), 'rewritten op')} cut out alone, {worst.reason}"
        return replace(worst, reason=reason, top1_agreement=None)
