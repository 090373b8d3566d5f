from __future__ import annotations

from slowpath.passes.cleanups import CLEANUPS, steps_of
from slowpath.rules.rule import Diagnosis, Evidence, Rule

NAME = "needless-work"
PAGE = ""


def detect(evidence: Evidence) -> Diagnosis:
    return Diagnosis()


RULE = Rule(NAME, "The model does work that its outputs do not need.", PAGE, detect, steps=steps_of(CLEANUPS))
