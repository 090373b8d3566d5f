from __future__ import annotations

from slowpath.rules.rule import Diagnosis, Rule

NAME = "inefficient-op"
RULE = Rule(NAME, "Not written yet.", "", lambda evidence: Diagnosis())
