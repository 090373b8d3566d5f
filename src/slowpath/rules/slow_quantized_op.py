from __future__ import annotations

from slowpath.rules.rule import Diagnosis, Rule

NAME = "slow-quantized-op"
RULE = Rule(NAME, "Not written yet.", "", lambda evidence: Diagnosis())
