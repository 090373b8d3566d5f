"""This machine's processor."""

from __future__ import annotations

import platform
from dataclasses import dataclass
from functools import cache

from archspec.cpu import detect

# Widest first. A processor is described by the first that it has.
INSTRUCTION_SETS = {
    "amx_tile": "AMX",
    "avx512f": "AVX-512",
    "avx2": "AVX2",
    "avx": "AVX",
    "sse4_2": "SSE4.2",
    "sve": "SVE",
    "asimd": "NEON",
}


@dataclass(frozen=True)
class Processor:
    name: str
    instruction_set: str
    features: tuple[str, ...] = ()


@cache
def this_processor() -> Processor:
    features = detect.detected_info().features or detect.host().features  # Apple's give only their model
    widest = next((title for flag, title in INSTRUCTION_SETS.items() if flag in features), platform.machine())
    name = " ".join((detect.brand_string() or platform.machine()).split())
    return Processor(name, widest, tuple(sorted(features)))
