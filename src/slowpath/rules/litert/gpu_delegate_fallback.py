from __future__ import annotations

from slowpath.backends.litert.backend import LITERT
from slowpath.rules.helpers.logged_delegates import refusals_in_log
from slowpath.rules.rule import Diagnosis, Evidence, Rule

NAME = "gpu-delegate-fallback"
PAGE = ""


def detect(evidence: Evidence) -> Diagnosis:
    return refusals_in_log(NAME, evidence) if evidence.log else Diagnosis()


RULE = Rule(NAME, "Ops that the GPU delegate refused run on the CPU.", PAGE, detect, runtime=LITERT)
