"""Find out why a TensorFlow or LiteRT model is slow, and get back a faster one with proof."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slowpath.results.errors import SlowpathError
    from slowpath.results.options import Options
    from slowpath.results.report import Report
    from slowpath.workflows.cast import cast
    from slowpath.workflows.check import check
    from slowpath.workflows.compare import compare
    from slowpath.workflows.env import env
    from slowpath.workflows.fix import fix
    from slowpath.workflows.run import run
    from slowpath.workflows.tune import tune

__all__ = ["Options", "Report", "SlowpathError", "cast", "check", "compare", "env", "fix", "run", "tune"]

# Imported on first use, so that `slowpath --help` does not wait for NumPy.
_HOMES = {
    "Options": "results.options",
    "Report": "results.report",
    "SlowpathError": "results.errors",
    "cast": "workflows.cast",
    "check": "workflows.check",
    "compare": "workflows.compare",
    "env": "workflows.env",
    "fix": "workflows.fix",
    "run": "workflows.run",
    "tune": "workflows.tune",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("slowpath")
    if name not in _HOMES:
        raise AttributeError(f"module 'slowpath' has no attribute {name!r}")
    return getattr(importlib.import_module(f"slowpath.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
