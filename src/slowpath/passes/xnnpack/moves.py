"""Ops that only move values, written with ops that XNNPACK takes."""

from __future__ import annotations

from slowpath.passes.pattern import Pattern
from slowpath.passes.xnnpack.mirror_pad import mirror_pad

PATTERNS: list[Pattern] = [mirror_pad]
