from __future__ import annotations

from slowpath.rules.rule import Diagnosis, Rule

NAME = "debug-ops"
RULE = Rule(NAME, "Not written yet.", "", lambda evidence: Diagnosis())
