from __future__ import annotations

from slowpath.rules.rule import Diagnosis, Rule

NAME = "slow-first-call"
RULE = Rule(NAME, "Not written yet.", "", lambda evidence: Diagnosis())
