"""`python packages.py NAME...` prints what an interpreter has installed. It needs not even NumPy."""

from __future__ import annotations

import importlib.util
import json
import os
import platform
import re
import sys


def distributions() -> dict[str, str]:
    """Versions by name, from the folders' names, as Python 3.7 has no importlib.metadata."""
    found: dict[str, str] = {}
    for folder in filter(os.path.isdir, sys.path):
        for entry in os.listdir(folder):
            match = re.fullmatch(r"([^-]+)-([^-]+).*\.(?:dist|egg)-info", entry)
            if match:
                found.setdefault(match[1].lower().replace("_", "-"), match[2])
    return found


if __name__ == "__main__":
    # This folder's own `tensorflow` and `keras` are not the packages.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    modules = [name for name in sys.argv[1:] if importlib.util.find_spec(name)]
    print(json.dumps({"python": platform.python_version(), "modules": modules, "versions": distributions()}))
