"""The tables that lie beside the readers."""

from __future__ import annotations

from pathlib import Path


def read_table(name: str) -> list[list[str]]:
    """The rows of a tab-separated file, without its comments."""
    lines = (Path(__file__).parent / name).read_text(encoding="utf-8").splitlines()
    return [line.split("\t") for line in lines if line and not line.startswith("#")]
