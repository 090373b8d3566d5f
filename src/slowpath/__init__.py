"""Find out why a TensorFlow or LiteRT model is slow, and get back a faster one with proof."""

from __future__ import annotations

import importlib

TYPE_CHECKING = False  # not typing's: while that loads, the command cannot catch Ctrl-C yet
if TYPE_CHECKING:
    from typing import Any

    from slowpath.commands.cast import cast
    from slowpath.commands.check import check
    from slowpath.commands.compare.command import compare
    from slowpath.commands.env import env
    from slowpath.commands.fix import fix
    from slowpath.commands.run import run
    from slowpath.commands.tune import tune
    from slowpath.results.errors import SlowpathError
    from slowpath.results.options import Options
    from slowpath.results.report import Report

__all__ = ["Options", "Report", "SlowpathError", "cast", "check", "compare", "env", "fix", "run", "tune"]

# Imported on first use, so that `slowpath --help` does not wait for NumPy.
_HOMES = {
    "Options": "results.options",
    "Report": "results.report",
    "SlowpathError": "results.errors",
    "cast": "commands.cast",
    "check": "commands.check",
    "compare": "commands.compare.command",
    "env": "commands.env",
    "fix": "commands.fix",
    "run": "commands.run",
    "tune": "commands.tune",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("slowpath")
    if name not in _HOMES:
        raise AttributeError(f"module 'slowpath' has no attribute {name!r}")
    return getattr(importlib.import_module(f"slowpath.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
