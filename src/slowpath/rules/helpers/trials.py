"""The finding of a rule that is settled by timing its rewrite."""

from __future__ import annotations

from collections.abc import Iterable

from slowpath.results.findings import FINDING_SHARE, Finding
from slowpath.rules.rule import Diagnosis, Evidence


def by_trial(
    evidence: Evidence,
    rule: str,
    names: Iterable[str],
    cause: str,
    remedy: str,
    fixable: bool,
    is_likely: bool = True,
    gives_up: str | None = None,
) -> Diagnosis:
    """`remedy` ends the words 'the model is 3x faster'. Untimed, it is a finding only if `is_likely`."""
    trial, ops = evidence.trials.get(rule), tuple(names)
    if trial is None:
        message = f"{cause} What that costs was not measured."
        return Diagnosis().add(Finding(rule, "predicted", ops, message, fixable, None, gives_up), is_likely)
    saved = trial.saved
    message = f"{cause} On {evidence.runtime_title}, here, the model is {trial} {remedy}."
    finding = Finding(rule, "measured", ops, message, fixable, saved, gives_up)
    return Diagnosis().add(finding, trial.effect == "faster" and saved >= FINDING_SHARE)
