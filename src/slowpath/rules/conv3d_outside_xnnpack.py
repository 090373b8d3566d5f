from __future__ import annotations

from slowpath.rules.rule import Diagnosis, Rule

NAME = "conv3d-outside-xnnpack"
RULE = Rule(NAME, "Not written yet.", "", lambda evidence: Diagnosis())
