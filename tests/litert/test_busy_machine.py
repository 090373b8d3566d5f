"""Every verb that times says when the machine was busy."""

import json

import pytest
from support.busy import needs_affinity, on_a_busy_core
from support.command import slowpath_command

import slowpath
from slowpath.measure.timing import contention

pytestmark = needs_affinity
BUSY = "The machine was busy"
RUNS = 400  # long enough to judge on any processor, whatever else the machine runs


def test_check_says_so_in_the_terminal_and_on_the_page(slow_tflite, tmp_path):
    with on_a_busy_core():
        done = slowpath_command("check", slow_tflite, "--runs", RUNS, "--html", tmp_path / "page.html")
    assert done.stdout.count(BUSY) == 1 and BUSY in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("verb", ["fix", "tune", "compare"])
def test_the_other_verbs_say_so(slow_tflite, tmp_path, verb):
    second = {"other": slow_tflite} if verb == "compare" else {"output": tmp_path / "out"}
    with on_a_busy_core():
        report = getattr(slowpath, verb)(slow_tflite, **second, budget=1, runs=RUNS, threads=1)
    assert json.dumps(report.to_dict()["caveats"]).count(BUSY) == 1


def test_a_system_that_counts_no_waits(slow_tflite, monkeypatch):
    monkeypatch.setattr(contention, "_core_seconds", lambda: None)
    with on_a_busy_core():
        assert BUSY in " ".join(slowpath.check(slow_tflite, runs=RUNS).caveats)
