from __future__ import annotations

from slowpath.rules.rule import Diagnosis, Rule

NAME = "too-many-threads"
RULE = Rule(NAME, "Not written yet.", "", lambda evidence: Diagnosis())
