"""What a log says that the GPU, NNAPI or Edge TPU delegate refused."""

from __future__ import annotations

from slowpath.rules.rule import Diagnosis, Evidence


def refusals_in_log(rule: str, evidence: Evidence) -> Diagnosis:
    return Diagnosis()
