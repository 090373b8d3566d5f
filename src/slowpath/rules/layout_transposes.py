from __future__ import annotations

from slowpath.rules.rule import Diagnosis, Rule

NAME = "layout-transposes"
RULE = Rule(NAME, "Not written yet.", "", lambda evidence: Diagnosis())
