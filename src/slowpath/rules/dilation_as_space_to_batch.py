from __future__ import annotations

from slowpath.rules.rule import Diagnosis, Rule

NAME = "dilation-as-space-to-batch"
RULE = Rule(NAME, "Not written yet.", "", lambda evidence: Diagnosis())
