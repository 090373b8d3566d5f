"""Float ops, written with ops that XNNPACK takes."""

from __future__ import annotations

from slowpath.passes.pattern import Pattern

PATTERNS: list[Pattern] = []
