"""Tuning for the optional runtimes, and running the result as its user would."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from support.timer import inject

QUICK = {"budget": 60, "threads": 1, "runs": 1}
# It stands in for a user's program that has no other runtime, and any use of a socket ends it.
USER = """
import json, os, runpy, sys
import numpy as np
sys.addaudithook(lambda event, _: event.startswith('socket.') and os._exit(9))
sys.modules.update(dict.fromkeys(['tensorflow', 'ai_edge_litert', 'onnx', 'slowpath']))
predict = runpy.run_path(sys.argv[1])['predict']
answers = [predict(call) for call in json.load(sys.stdin)]
assert not any(name.startswith('openvino_telemetry') for name in sys.modules)
print(json.dumps([{name: value.tolist() for name, value in each.items()} for each in answers]))
"""


def needs(*modules):
    """Not pytest.importorskip: a plain import of either runtime starts its telemetry."""
    return pytest.mark.skipif(not all(map(find_spec, modules)), reason=f"needs {', '.join(modules)}")


def rows(report):
    return {entry.name: entry for entry in report.tuning.ranking}


def with_speeds(monkeypatch, **speeds):
    """By runtime; any other has speed 1."""

    def speed(runner):
        return speeds.get(runner.model.runtime, 1.0)

    inject(monkeypatch, lambda before, after, _: speed(after) / speed(before))


def at_home(monkeypatch, folder):
    """An empty home folder, and none of the variables by which telemetry knows to stay off."""
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    for name in ("CI", "XDG_CACHE_HOME", "ORT_DISABLE_TELEMETRY"):
        monkeypatch.delenv(name, raising=False)
    return folder


def predicted(folder, *calls):
    """The outputs of load.py, in a process of its own."""
    given = json.dumps([{name: value.tolist() for name, value in each.items()} for each in calls])
    command = [sys.executable, "-c", USER, os.fspath(folder / "load.py")]
    done = subprocess.run(command, input=given, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return [{name: np.array(value) for name, value in each.items()} for each in json.loads(done.stdout)]
