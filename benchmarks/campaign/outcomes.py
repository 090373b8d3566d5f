"""What became of each result: the evaluator's verdict beside the judge's."""

from dataclasses import dataclass, replace

import models
import numpy as np
import planted
from attempts import Attempts, attempt, evaluator_for
from distributions import NAMED_IN_A_CAVEAT
from judge import EXACT, LOSSES, Claim, Grade, Judge

from slowpath.engine.trial import Status


@dataclass(frozen=True)
class Outcome:
    """`step` is the real pass, if any. `counts` names the columns that it adds to.

    `story` is for one that is worth a line.
    """

    step: str
    counts: tuple
    story: str = ""


def _claim(trial):
    """A rejected result has no report, so only its answers are judged."""
    outputs, stated = trial.outputs, frozenset(each.kind for each in trial.candidate.tradeoffs)
    if not trial.kept:
        return Claim(outputs.tolerance, stated | LOSSES)
    return Claim(outputs.tolerance, stated, says_exact=not outputs.lossy)


def _both(trial, ruling):
    return f"evaluator {trial.outputs.verdict}: {trial.outputs.reason}; judge {ruling}"


def of_model(seed, folder):
    case = models.build(seed, folder)
    judge = Judge(case, seed)
    about = f"{case.path.name}, {case.natural.name}" + ("" if case.given is None else ", given")
    is_idle = True
    with evaluator_for(case) as evaluator:
        for trial in Attempts(evaluator, np.random.default_rng(seed)):
            if trial.status is Status.CRASHED:
                story = f"NOT MADE ({about}) {trial.name}: {trial.reason:.140}"
                yield Outcome(trial.name, ("not made",), story)
            elif trial.outputs:
                ruling = judge.rule(trial.candidate.model.path, _claim(trial))
                counts, label = _counted(trial, ruling.grade, _warns(trial, case))
                story = f"{label} ({about}) {trial.candidate.recipe.name}: {_both(trial, ruling)}"
                yield Outcome(trial.name, ("tried", *counts), story if label else "")
                is_idle = False
    if is_idle:
        yield Outcome("", ("models with no result",))


def _warns(trial, case):
    """Whether a lossy result, verified without data, is said to miss the tolerance on this model's kind."""
    words = NAMED_IN_A_CAVEAT.get(case.natural) if trial.outputs.lossy and case.given is None else None
    return bool(words) and any(words in each for each in trial.outputs.caveats)


def _counted(trial, grade, warns):
    if trial.kept and grade is Grade.WRONG and warns:
        return ("accepted", "off as warned"), "OFF AS WARNED"
    if trial.kept and grade is Grade.WRONG:
        return ("accepted", "wrong"), "WRONG"
    if trial.kept:
        return ("accepted", *["accepted borderline"] * (grade is Grade.BORDERLINE)), ""
    if grade is not Grade.RIGHT:
        return ("rejected", *["rejected borderline"] * (grade is Grade.BORDERLINE)), ""
    kind = "lossy" if trial.outputs.tolerance > EXACT else "exact"
    return ("rejected", "honest", f"{kind} {trial.outputs.verdict}"), "HONEST REJECTION"


def of_planted(kind, seed, folder):
    """A catch counts only if the judge confirms the error, and the model without it is accepted."""
    case, sound, flawed = planted.plant(kind, seed, folder)
    judge = Judge(case, seed)
    with evaluator_for(case) as evaluator:
        control, trial = (attempt(evaluator, evaluator.original, step) for step in (sound, flawed))
        if not control.kept or not trial.outputs:
            yield Outcome("", ("tried",), f"UNTESTED: {control.reason or trial.reason}")
            return
        # Other ops may need a later runtime, which is not the planted error.
        claim = replace(_claim(control), tradeoffs=frozenset({"runtime-version"}))
        before, ruling = (judge.rule(each.candidate.model.path, claim) for each in (control, trial))
        if before.grade is not Grade.RIGHT or ruling.grade is not Grade.WRONG:
            yield Outcome("", ("tried",), f"UNCONFIRMED: without it, judge {before}; with it, {ruling}")
            return
        if trial.kept:  # then it is caught only if its trades say what was lost
            ruling = judge.rule(trial.candidate.model.path, _claim(trial))
        if trial.kept and ruling.grade is Grade.WRONG:
            yield Outcome("", ("tried", "confirmed"), f"MISSED: {_both(trial, ruling)}")
        else:
            yield Outcome("", ("tried", "confirmed", "caught"))
