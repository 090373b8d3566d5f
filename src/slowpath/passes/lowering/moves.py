"""Ops that only move values, written with ops that XNNPACK takes."""

from __future__ import annotations

from slowpath.passes.lowering import mirror_pad, nearest, ranks, repeats, short_runs
from slowpath.passes.pattern import Pattern

PATTERNS: list[Pattern] = [
    mirror_pad.mirror_pad,
    nearest.nearest_neighbour,
    short_runs.along_the_front,
    short_runs.strided_slice,
    repeats.tile,
    repeats.broadcast,
    ranks.in_fewer_dimensions,
]
