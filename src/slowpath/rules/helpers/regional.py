"""The finding of a rule whose rewrite replaces regions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod

from slowpath.graph.cost import cost_of
from slowpath.graph.view import Op
from slowpath.results.findings import FINDING_SHARE, NOTE_SHARE, Finding
from slowpath.results.wording import percent
from slowpath.rules.rule import Diagnosis, Evidence


def flops_of(evidence: Evidence, ops: Iterable[Op]) -> float:
    return sum(cost.flops for op in ops if (cost := cost_of(op, evidence.shapes)))


def items_written(evidence: Evidence, ops: Iterable[Op]) -> int:
    return sum(prod(evidence.shapes.of(op.outputs[0]) or (0,)) for op in ops)


def measured_share(evidence: Evidence, ops: Iterable[Op]) -> float:
    return sum(row.share for row in evidence.times_of(set(ops)))


def diagnosis(
    evidence: Evidence,
    rule: str,
    ops: Sequence[Op],
    cause: str,
    remedy: str,
    refusals: Sequence[str | None],
    share: float | None,
    saving: float,
) -> Diagnosis:
    """`share` of the run is in `ops`, and the rewrite should save `saving`. Untimed, both are guesses.

    `refusals` has one entry for each region: None, or why it cannot be rewritten. Where the rewrite was
    timed, the clock decides between a finding and a note.
    """
    is_measured = evidence.profile is not None
    trial = evidence.trials.get(rule)
    is_backed = trial is not None and trial.effect == "faster" and trial.saved >= FINDING_SHARE
    is_refuted = trial.effect != "unknown" if trial else evidence.tried.get(rule) == ()
    if not is_backed and share is not None and share < NOTE_SHARE:
        return Diagnosis()
    weight = ""
    if share is not None:
        weight = (
            f" They take {percent(share)} of the time."
            if is_measured
            else f" They may take about {percent(share)} of the time."
        )
    message, fixable = f"{cause}{weight} {remedy}", None in refusals
    if trial:
        message += f" With that, the model is {trial}."
    for reason in dict.fromkeys(filter(None, refusals)):
        message += f"\n{refusals.count(reason)} of {len(refusals)} cannot be rewritten. {reason}"
    names = dict.fromkeys([*(row.name for row in evidence.times_of(ops)), *(op.name for op in ops)])
    finding = Finding(rule, "measured" if is_measured else "predicted", tuple(names), message, fixable, share)
    return Diagnosis().add(
        finding, is_backed or (saving >= FINDING_SHARE and (any(refusals) or not is_refuted))
    )
