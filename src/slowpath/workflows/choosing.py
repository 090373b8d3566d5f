"""Picking, op by op, the fastest form that gives the same outputs when cut out alone."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from slowpath.graph.builder import Lowering
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Op
from slowpath.measure.alone import Alone, alone
from slowpath.measure.outputs import compare_outputs
from slowpath.measure.statistics import SAME_WITHIN
from slowpath.measure.subject import Subject, Whole
from slowpath.measure.timing import GLANCE, race
from slowpath.measure.verify import expectation, worst_of
from slowpath.results.errors import CannotRun, Refusal
from slowpath.results.measurements import Outputs, Speedup
from slowpath.rewrites.rewrite import OpRewrite

SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class Choice:
    """The outcome for one op. Without a `lowering` it stays as it is, and `reason` says why."""

    op: Op
    reason: str
    lowering: Lowering | None = None
    speedup: Speedup | None = None
    outputs: Outputs | None = None


def choose_forms(subject: Subject, rewrite: OpRewrite, tolerance: float, keep_slower: bool) -> list[Choice]:
    """Slowest op first, so that a short budget is spent where it counts."""
    times = {row.name: row.ms for row in subject.profile.ops} if subject.profile else {}
    by_ref: dict[object, Op] = {}
    for op in sorted(rewrite.ops, key=lambda op: -sum(times.get(part.name, 0) for part in op.parts)):
        by_ref.setdefault(op.ref, op)
    bench, choices, ops = subject.bench, [], list(by_ref.values())
    for number, op in enumerate(ops, 1):
        is_late = number > 1 and bench.seconds_left < bench.options.budget / 4
        # The race of the whole model can judge a region that is not timed alone.
        is_left_to_the_race = bool(op.members) and isinstance(subject, Whole)
        is_untimed = rewrite.as_one_group or (
            is_left_to_the_race and (is_late or rewrite.is_sure(op) or not _has_shapes(subject, op))
        )
        if is_late and not is_untimed:
            choices.append(Choice(op, "--budget ran out before it was tried."))
            continue
        bench.say(f"Trying {rewrite.name} on op {number} of {len(ops)}")
        try:
            forms = rewrite.forms(op)
            choices.append(
                Choice(op, "", forms[0])
                if is_untimed
                else _choose(subject, op, forms, tolerance, keep_slower)
            )
        except (Refusal, CannotRun) as error:
            choices.append(Choice(op, error.message))
    return choices


def _has_shapes(subject: Subject, op: Op) -> bool:
    """TensorFlow does not show the tensors that it optimizes away."""
    return all(subject.shapes.of(tensor) is not None for tensor in op.inputs)


def _choose(
    subject: Subject, op: Op, forms: Iterable[Lowering], tolerance: float, keep_slower: bool
) -> Choice:
    with ExitStack() as stack:

        def cut(shapes: Shapes, lowering: Lowering | None = None) -> Alone:
            return stack.enter_context(alone(subject.bench, subject.model, op, shapes, lowering))

        original = cut(subject.shapes)
        pieces = {lowering: cut(subject.shapes, lowering) for lowering in forms}
        verdicts = {lowering: _compare(original, piece, tolerance) for lowering, piece in pieces.items()}
        sound = [lowering for lowering, verdict in verdicts.items() if verdict.verdict == "equal"]
        if not sound:
            worst = worst_of(list(verdicts.values()))
            return Choice(
                op, f"Cut out alone, its outputs are {worst.verdict}: {worst.reason}.", outputs=worst
            )

        sides = [(piece.runner, piece.call(0)) for piece in (original, *(pieces[each] for each in sound))]
        pairs = [(0, index) for index in range(1, len(sides))]
        speedup, best = max(
            zip(race(sides, pairs, GLANCE)[1], sound, strict=True), key=lambda pair: pair[0].ratio
        )
        # A likely gain goes on, since the race of the whole model has the last word.
        is_promising = speedup.effect in ("faster", "unknown") and speedup.ratio > SAME_WITHIN
        if not is_promising and not keep_slower:
            return Choice(op, "Cut out alone, it is no faster.", speedup=speedup, outputs=verdicts[best])

        outputs = verdicts[best]
        if subject.shapes.assumed_batch and (other := _at_other_sizes(subject.shapes, op)):
            outputs = worst_of([outputs, _compare(cut(other), cut(other, best), tolerance)])
        if outputs.verdict != "equal":
            return Choice(
                op, f"At another size, its outputs are {outputs.verdict}: {outputs.reason}.", outputs=outputs
            )
        return Choice(op, "", best, speedup, outputs)


def proof_alone(subject: Subject, choice: Choice, tolerance: float) -> Outputs:
    """A choice's outputs against the op's own, worked out now if it was chosen with its group."""
    if choice.outputs:
        return choice.outputs
    where = (subject.bench, subject.model, choice.op, subject.shapes)
    try:
        with alone(*where) as original, alone(*where, choice.lowering) as piece:
            return _compare(original, piece, tolerance)
    except (Refusal, CannotRun) as error:
        return Outputs("unproven", None, tolerance, f"one does not run. {error.message.rstrip('.')}")


def _at_other_sizes(shapes: Shapes, op: Op) -> Shapes | None:
    """When the whole model cannot run, this is the only check of the free dimensions."""
    other = replace(
        shapes, assumed_batch=(shapes.assumed_batch or 1) + 2, assumed_size=shapes.assumed_size // 2 + 3
    )
    return other if other.of(op.outputs[0]) != shapes.of(op.outputs[0]) else None


def _compare(original: Alone, piece: Alone, tolerance: float) -> Outputs:
    expected, actual = (
        [each.runner.run(each.call(seed), for_proof=True)[0] for seed in SEEDS] for each in (original, piece)
    )
    return compare_outputs(
        expected, actual, expectation(original.runner.model.graph(), tolerance, "generated")
    )
