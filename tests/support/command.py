"""Running the real command."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

COMMAND = [sys.executable, "-m", "slowpath"]
QUICK = ("--budget", "8")


def slowpath_command(*arguments, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options
    )
    assert "Traceback" not in done.stderr or "-v" in arguments, done.stderr
    assert "unexpectedly" not in done.stderr, done.stderr
    return done


def json_report(*arguments, **options):
    done = slowpath_command(*arguments, "--json", **options)
    return done.returncode, json.loads(done.stdout)


def digest(path):
    files = sorted(item for item in Path(path).rglob("*") if item.is_file()) or [Path(path)]
    return [(str(item.relative_to(path)), hashlib.sha256(item.read_bytes()).hexdigest()) for item in files]


def relative_error(expected, actual):
    expected, actual = np.asarray(expected, np.float64), np.asarray(actual, np.float64)
    assert expected.shape == actual.shape
    return np.linalg.norm(expected - actual) / np.linalg.norm(expected)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
