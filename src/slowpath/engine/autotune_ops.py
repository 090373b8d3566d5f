"""Picking, op by op, the fastest form that gives the same outputs in isolation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from math import prod

from slowpath.engine.policy import Policy, Proof
from slowpath.engine.tradeoffs import newer_runtime
from slowpath.graph.mutable import Lowering
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Op
from slowpath.measure.loaded import LoadedModel, Subject
from slowpath.measure.profile.op_benchmark import IsolatedOp, isolated
from slowpath.measure.timing.clock import GLANCE, Timer
from slowpath.measure.timing.statistics import is_promising
from slowpath.measure.verify.answers import expectation
from slowpath.measure.verify.outputs import EXACT, compare_outputs
from slowpath.measure.verify.reference import worst_of
from slowpath.measure.verify.steps import within_one_step
from slowpath.passes.base import Choice, Match, first_lowerings
from slowpath.results.errors import CannotRun, Reason, Refusal
from slowpath.results.measurements import Outputs, Speedup

SEEDS = (0, 1, 2)
FOR_THE_WHOLE = 0.25  # of the budget is kept to verify and time the whole model
WORTH_LOWERING = 0.005  # of the call, for all the refused ops of one type
LARGEST_COMPARED = 2**18  # values
NO_FASTER = "In isolation, it is no faster."


@dataclass
class OpAutotuner:
    """A `Chooser` that measures. `left_alone` gathers the names of the ops that it passed over, by reason.

    `original` is what `subject` was made from, in the same format. Its profile serves for both.
    """

    subject: Subject | None
    original: Subject | None
    tolerance: float
    timer: Timer
    policy: Policy
    requantizes: bool = False
    left_alone: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    _raced: dict[Hashable, tuple[Speedup, int]] = field(default_factory=dict)  # the best form of each op

    def __call__(self, matches: Sequence[Match], as_one_group: bool) -> list[Choice]:
        if self.subject is None or self.policy.against_original:  # then only the whole model is judged
            for match in matches:
                if match.refusal and match.is_refused is not False:
                    self.left_alone[match.refusal.message].append(match.op.name)
            return first_lowerings(matches, as_one_group)
        subject, pool = self.subject, self.subject.pool
        if as_one_group and not isinstance(subject, LoadedModel):
            raise Refusal(Reason.RUNTIME_FAILED, "It cannot be timed, as the model does not run.")
        choices, ordered = [], self._worth_trying(subject, matches)
        needs_proof = self.requantizes and self.policy.outputs is not Proof.UNCHECKED
        for number, match in enumerate(ordered, 1):
            op, is_late = match.op, number > 1 and pool.seconds_left < pool.options.budget * FOR_THE_WHOLE
            # Timing the whole model can judge a region that is not timed in isolation.
            can_wait = bool(op.members or match.is_refused is not None) and isinstance(subject, LoadedModel)
            is_untimed = as_one_group or (
                can_wait and (is_late or match.is_sure or not _has_shapes(subject, op))
            )
            pool.say(f"Trying op {number} of {len(ordered)}")
            outcome: Choice | str
            if is_late and not is_untimed:
                outcome = "--budget ran out before it was tried."
            elif match.refusal:
                outcome = match.refusal.message
            elif is_untimed and not needs_proof:
                outcome = Choice(op, match.lowerings[0])
            else:
                try:
                    outcome = self._choose(subject, match, is_untimed)
                except (Refusal, CannotRun) as error:
                    # Such as an op that reads sizes from the rest of the model.
                    is_tied = can_wait and isinstance(error, Refusal) and error.reason is Reason.DYNAMIC
                    is_left_to_the_whole = is_tied and match.is_refused is not None and not needs_proof
                    outcome = Choice(op, match.lowerings[0]) if is_left_to_the_whole else error.message
            if isinstance(outcome, Choice):
                choices.append(outcome)
            else:
                self.left_alone[outcome].append(op.name)
        return choices

    def _worth_trying(self, subject: Subject, matches: Sequence[Match]) -> list[Match]:
        """Slowest first, so that a short budget goes where it counts. A function's op comes once."""
        if not (matches := _outside_the_delegate(subject, matches)):
            return []
        profile = (self.original or subject).profile
        shares = {row.name: row.share for row in profile.ops} if profile else {}
        cost = {each.op: sum(shares.get(part.name, 0) for part in each.op.parts) for each in matches}
        by_type = defaultdict[str, float](float)
        for op in cost:
            by_type[op.type] += cost[op] if op.name in shares else 1  # an earlier pass may have made it
        by_ref: dict[object, Match] = {}
        for match in sorted(matches, key=lambda each: -cost[each.op]):
            if (
                match.is_refused is None
                or self.policy.keep_slower
                or by_type[match.op.type] >= WORTH_LOWERING
            ):
                by_ref.setdefault(match.op.ref, match)
        return list(by_ref.values())

    def _choose(self, subject: Subject, match: Match, is_untimed: bool) -> Choice | str:
        """The fastest lowering with equal outputs, or why the op stays as it is."""
        op, kind = match.op, _kind_of(match)
        speedup, place = self._raced.get(kind, (None, 0))
        forms = [match.lowerings[place]] if speedup or is_untimed else match.lowerings
        if speedup and not self._is_promising(speedup):
            return NO_FASTER
        with ExitStack() as stack:

            def cut(shapes: Shapes, lowering: Lowering | None = None) -> IsolatedOp:
                return stack.enter_context(isolated(subject.pool, subject.model, op, shapes, lowering))

            original = cut(subject.shapes)
            pieces = {lowering: cut(subject.shapes, lowering) for lowering in forms}
            to_compare = pieces if self._is_compared(subject, match) else {}
            verdicts = {each: self._compare(op, original, pieces[each]) for each in to_compare}
            sound = [each for each in forms if each not in verdicts or verdicts[each].verdict == "equal"]
            if not sound:
                worst = worst_of(list(verdicts.values()))
                return f"In isolation, its outputs are {worst.verdict}: {worst.reason}."
            objections = {each: self._objection(subject, match, pieces[each]) for each in sound}
            sound = [each for each in sound if not objections[each]] or sound
            best = sound[0]
            if not (speedup or is_untimed):
                sides = [(each.runner, each.call(0)) for each in (original, *map(pieces.__getitem__, sound))]
                speedups = self.timer(sides, [(0, index) for index in range(1, len(sides))], GLANCE)[1]
                speedup, best = max(zip(speedups, sound, strict=True), key=lambda pair: pair[0].ratio)
                self._raced[kind] = speedup, match.lowerings.index(best)
                if not self._is_promising(speedup):
                    return NO_FASTER
            if objection := objections[best]:
                return objection

            if subject.shapes.assumed_batch and (other := _at_other_sizes(subject.shapes, op)):
                verdicts[best] = worst_of([verdicts[best], self._compare(op, cut(other), cut(other, best))])
                if verdicts[best].verdict != "equal":
                    return (
                        f"At another size, its outputs are {verdicts[best].verdict}: {verdicts[best].reason}."
                    )
            return Choice(op, best, speedup, verdicts.get(best))

    def _is_compared(self, subject: Subject, match: Match) -> bool:
        """An exact rewrite of a large op is left to the whole model's proof, as its own takes as long."""
        if self.requantizes or self.tolerance > EXACT or not isinstance(subject, LoadedModel):
            return True
        return prod(subject.shapes.of(match.op.output) or ()) <= LARGEST_COMPARED

    def _is_promising(self, speedup: Speedup) -> bool:
        """A likely gain goes on, since the race of the whole model has the last word."""
        return self.policy.keep_slower or is_promising(speedup)

    def _objection(self, subject: Subject, match: Match, piece: IsolatedOp) -> str | None:
        """One refused op that needs a newer runtime is left out, so as not to hold up the rest."""
        trades = newer_runtime(piece.runner.model, subject.model.needed_release)
        words = self.policy.objection(trades, subject.pool.options) if match.is_refused is not None else None
        return words and f"With it, {words}"

    def _compare(self, op: Op, original: IsolatedOp, piece: IsolatedOp) -> Outputs:
        return _compare(op, original, piece, self.tolerance, self.requantizes)


def _outside_the_delegate(subject: Subject, matches: Sequence[Match]) -> Sequence[Match]:
    """Without the lowerings for ops that it took. The runtime says which, in the main graph."""
    if all(each.is_refused is None for each in matches):
        return matches
    partitions = subject.partitions if isinstance(subject, LoadedModel) else None
    taken = {op.ref for members in partitions or () for op in members}

    def is_outside(match: Match) -> bool:
        if match.is_refused is None or partitions is None or match.op.ref[0]:
            return match.is_refused is not False
        return any(part.ref not in taken for part in match.op.parts)

    return [*filter(is_outside, matches)]


def _kind_of(match: Match) -> Hashable:
    """Refused ops that are alike in this take the same time."""
    op = match.op
    if match.is_refused is None:
        return op
    tensors = ((each.dtype, each.shape, each.integers) for each in (*op.inputs, *op.outputs))
    return repr(([(part.type, part.options) for part in op.parts], [*tensors], len(match.lowerings)))


def _has_shapes(subject: Subject, op: Op) -> bool:
    """TensorFlow does not show the tensors that it optimizes away."""
    return all(subject.shapes.of(tensor) is not None for tensor in op.inputs)


def proof_in_isolation(subject: Subject, choice: Choice, tolerance: float) -> Outputs:
    """A choice's outputs against the op's own, worked out now if it was chosen with its group."""
    if choice.outputs:
        return choice.outputs
    where = (subject.pool, subject.model, choice.op, subject.shapes)
    try:
        with isolated(*where) as original, isolated(*where, choice.lowering) as piece:
            return _compare(choice.op, original, piece, tolerance)
    except (Refusal, CannotRun) as error:
        return Outputs("unproven", None, tolerance, f"one does not run. {error.message.rstrip('.')}")


def _at_other_sizes(shapes: Shapes, op: Op) -> Shapes | None:
    """When the whole model cannot run, this is the only check of the dynamic dimensions."""
    other = replace(
        shapes, assumed_batch=(shapes.assumed_batch or 1) + 2, assumed_size=shapes.assumed_size // 2 + 3
    )
    return other if other.of(op.outputs[0]) != shapes.of(op.outputs[0]) else None


def _compare(
    op: Op, original: IsolatedOp, piece: IsolatedOp, tolerance: float, requantizes: bool = False
) -> Outputs:
    values = sum(prod(each.fixed_shape or ()) for each in op.outputs)
    seeds = SEEDS if values <= LARGEST_COMPARED else SEEDS[:2]
    expected, actual = (each.runner.replay([*map(each.call, seeds)]) for each in (original, piece))
    if requantizes and all(each.quantization for each in op.outputs):
        return within_one_step(expected, actual, op.is_heavy, tolerance)
    return compare_outputs(
        expected, actual, expectation(original.runner.model.graph(), tolerance, "generated")
    )
