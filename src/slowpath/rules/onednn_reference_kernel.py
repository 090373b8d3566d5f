from __future__ import annotations

from slowpath.rules.rule import Diagnosis, Rule

NAME = "onednn-reference-kernel"
RULE = Rule(NAME, "Not written yet.", "", lambda evidence: Diagnosis())
