from __future__ import annotations

from slowpath.rules.rule import Diagnosis, Rule

NAME = "split-depthwise-conv"
RULE = Rule(NAME, "Not written yet.", "", lambda evidence: Diagnosis())
