"""Picking, op by op, the fastest form that gives the same outputs in isolation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from slowpath.engine.policy import Policy
from slowpath.graph.mutable import Lowering
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Op
from slowpath.measure.loaded import LoadedModel, Subject
from slowpath.measure.profile.op_benchmark import IsolatedOp, isolated
from slowpath.measure.timing.clock import GLANCE, Timer
from slowpath.measure.timing.statistics import SAME_WITHIN
from slowpath.measure.verify.answers import expectation
from slowpath.measure.verify.outputs import compare_outputs
from slowpath.measure.verify.reference import worst_of
from slowpath.passes.base import Choice, Match, first_lowerings
from slowpath.results.errors import CannotRun, Reason, Refusal
from slowpath.results.measurements import Outputs

SEEDS = (0, 1, 2)
FOR_THE_WHOLE = 0.25  # of the budget is kept to verify and time the whole model


@dataclass
class OpAutotuner:
    """A `Chooser` that measures. `left_alone` gathers the names of the ops that it passed over, by reason."""

    subject: Subject | None
    tolerance: float
    timer: Timer
    policy: Policy
    left_alone: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def __call__(self, matches: Sequence[Match], as_one_group: bool) -> list[Choice]:
        if self.subject is None or self.policy.against_original:  # then only the whole model is judged
            for match in matches:
                if match.refusal:
                    self.left_alone[match.refusal.message].append(match.op.name)
            return first_lowerings(matches, as_one_group)
        subject, pool = self.subject, self.subject.pool
        if as_one_group and not isinstance(subject, LoadedModel):
            raise Refusal(Reason.RUNTIME_FAILED, "It cannot be timed, as the model does not run.")
        choices, ordered = [], _slowest_first(subject, matches)
        for number, match in enumerate(ordered, 1):
            op, is_late = match.op, number > 1 and pool.seconds_left < pool.options.budget * FOR_THE_WHOLE
            # Timing the whole model can judge a region that is not timed in isolation.
            can_wait = bool(op.members) and isinstance(subject, LoadedModel)
            is_untimed = as_one_group or (
                can_wait and (is_late or match.is_sure or not _has_shapes(subject, op))
            )
            pool.say(f"Trying op {number} of {len(ordered)}")
            outcome: Choice | str
            if is_late and not is_untimed:
                outcome = "--budget ran out before it was tried."
            elif match.refusal:
                outcome = match.refusal.message
            elif is_untimed:
                outcome = Choice(op, match.lowerings[0])
            else:
                try:
                    outcome = _choose(subject, op, match.lowerings, self)
                except (Refusal, CannotRun) as error:
                    outcome = error.message
            if isinstance(outcome, Choice):
                choices.append(outcome)
            else:
                self.left_alone[outcome].append(op.name)
        return choices


def _slowest_first(subject: Subject, matches: Sequence[Match]) -> list[Match]:
    """So that a short budget is spent where it counts. A node that several calls reach comes once."""
    times = {row.name: row.ms for row in subject.profile.ops} if subject.profile else {}
    by_ref: dict[object, Match] = {}
    for match in sorted(matches, key=lambda each: -sum(times.get(part.name, 0) for part in each.op.parts)):
        by_ref.setdefault(match.op.ref, match)
    return list(by_ref.values())


def _has_shapes(subject: Subject, op: Op) -> bool:
    """TensorFlow does not show the tensors that it optimizes away."""
    return all(subject.shapes.of(tensor) is not None for tensor in op.inputs)


def _choose(subject: Subject, op: Op, forms: Iterable[Lowering], tuner: OpAutotuner) -> Choice | str:
    """The fastest lowering with equal outputs, or why the op stays as it is."""
    tolerance = tuner.tolerance
    with ExitStack() as stack:

        def cut(shapes: Shapes, lowering: Lowering | None = None) -> IsolatedOp:
            return stack.enter_context(isolated(subject.pool, subject.model, op, shapes, lowering))

        original = cut(subject.shapes)
        pieces = {lowering: cut(subject.shapes, lowering) for lowering in forms}
        verdicts = {lowering: _compare(original, piece, tolerance) for lowering, piece in pieces.items()}
        sound = [lowering for lowering, verdict in verdicts.items() if verdict.verdict == "equal"]
        if not sound:
            worst = worst_of(list(verdicts.values()))
            return f"In isolation, its outputs are {worst.verdict}: {worst.reason}."

        sides = [(piece.runner, piece.call(0)) for piece in (original, *(pieces[each] for each in sound))]
        pairs = [(0, index) for index in range(1, len(sides))]
        speedup, best = max(
            zip(tuner.timer(sides, pairs, GLANCE)[1], sound, strict=True), key=lambda pair: pair[0].ratio
        )
        # A likely gain goes on, since the race of the whole model has the last word.
        is_promising = speedup.effect in ("faster", "unknown") and speedup.ratio > SAME_WITHIN
        if not is_promising and not tuner.policy.keep_slower:
            return "In isolation, it is no faster."

        outputs = verdicts[best]
        if subject.shapes.assumed_batch and (other := _at_other_sizes(subject.shapes, op)):
            outputs = worst_of([outputs, _compare(cut(other), cut(other, best), tolerance)])
        if outputs.verdict != "equal":
            return f"At another size, its outputs are {outputs.verdict}: {outputs.reason}."
        return Choice(op, best, speedup, outputs)


def proof_in_isolation(subject: Subject, choice: Choice, tolerance: float) -> Outputs:
    """A choice's outputs against the op's own, worked out now if it was chosen with its group."""
    if choice.outputs:
        return choice.outputs
    where = (subject.pool, subject.model, choice.op, subject.shapes)
    try:
        with isolated(*where) as original, isolated(*where, choice.lowering) as piece:
            return _compare(original, piece, tolerance)
    except (Refusal, CannotRun) as error:
        return Outputs("unproven", None, tolerance, f"one does not run. {error.message.rstrip('.')}")


def _at_other_sizes(shapes: Shapes, op: Op) -> Shapes | None:
    """When the whole model cannot run, this is the only check of the dynamic dimensions."""
    other = replace(
        shapes, assumed_batch=(shapes.assumed_batch or 1) + 2, assumed_size=shapes.assumed_size // 2 + 3
    )
    return other if other.of(op.outputs[0]) != shapes.of(op.outputs[0]) else None


def _compare(original: IsolatedOp, piece: IsolatedOp, tolerance: float) -> Outputs:
    expected, actual = (each.runner.replay([*map(each.call, SEEDS)]) for each in (original, piece))
    return compare_outputs(
        expected, actual, expectation(original.runner.model.graph(), tolerance, "generated")
    )
