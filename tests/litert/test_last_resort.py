"""The command with no room for its report, interrupted while it imports, or short of memory."""

import importlib
import os
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import COMMAND, json_report, slowpath_command

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses /dev/full and Linux limits")
BUFFERED = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}


def limited(kind, amount):
    return lambda: resource.setrlimit(kind, (amount, amount))


@pytest.mark.parametrize("words", ["check {} --static", "check {} --static --json", "explain", "--version"])
def test_standard_output_on_a_full_disk(slow_tflite, words):
    command = [*COMMAND, *(word.format(slow_tflite) for word in words.split())]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env=BUFFERED)
        assert subprocess.run(command, stdout=full, stderr=full, env=BUFFERED).returncode == 2
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and line.startswith("error: The report could not be written: No space left")


def test_a_page_that_does_not_fit(slow_tflite, tmp_path):
    arguments = "check", slow_tflite, "--static", "--html", tmp_path / "page.html"
    options = {"env": {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}}
    done = slowpath_command(*arguments, preexec_fn=limited(resource.RLIMIT_FSIZE, 1000), **options)
    assert done.returncode == 2 and "page.html could not be written: File too large" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flag", ["--html", "--repro"])
def test_a_device_is_refused_as_a_destination(slow_tflite, flag):
    done = slowpath_command("check", slow_tflite, flag, "/dev/full")
    assert done.returncode == 2 and "/dev/full is neither a file nor a folder" in done.stderr


STOP_ON_IMPORT = """
import os, runpy, signal, sys, time

class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                {stop}
                time.sleep(60)
            except BaseException as error:  # as NumPy's and pybind11's modules do
                raise ImportError("initialization failed") from error

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
sys.meta_path.insert(0, Finder())
runpy.run_module("slowpath", run_name="__main__")
"""


def stopped_importing(module, stop, *arguments):
    script = STOP_ON_IMPORT.format(module=module, stop=stop)
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, timeout=100)


@pytest.mark.parametrize("module", ["typer", "numpy", "scipy", "jinja2"])
def test_ctrl_c_during_an_import(slow_tflite, tmp_path, module):
    arguments = "check", slow_tflite, "--runs", "3", "--html", tmp_path / "page.html"
    done = stopped_importing(module, "os.kill(os.getpid(), signal.SIGINT)", *arguments)
    assert (done.returncode, done.stderr) == (130, b"")


def test_sigterm_during_an_import_needs_no_help_from_python(slow_tflite):
    done = stopped_importing("numpy", "os.kill(os.getpid(), signal.SIGTERM)", "check", slow_tflite)
    assert (done.returncode, done.stderr) == (-signal.SIGTERM, b"")


def test_the_installed_command_starts_where_python_m_does():
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    [(module, function)] = re.findall(r'^slowpath = "(.+):(.+)"', project, re.MULTILINE)
    assert module == "slowpath.__main__" and callable(getattr(importlib.import_module(module), function))


@pytest.mark.parametrize("kilobytes", [100_000, 200_000, 250_000, 300_000, 350_000, 450_000])
def test_under_ulimit_v_it_works_or_says_that_memory_is_short(slow_tflite, kilobytes):
    limit = limited(resource.RLIMIT_AS, kilobytes * 1024)
    code, report = json_report("check", slow_tflite, "--runs", 3, "--exit-zero", preexec_fn=limit)
    if code or kilobytes <= 200_000:
        assert code == 2 and "`ulimit -v` allows only" in report["error"]["next_step"]


def test_a_generous_limit_leaves_the_workers_variables_alone(slow_tflite, tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\ntest -z "$OPENBLAS_NUM_THREADS" && exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    code, report = json_report(
        *("check", slow_tflite, "--runs", 3, "--exit-zero", "--python", python),
        env={name: value for name, value in os.environ.items() if name != "OPENBLAS_NUM_THREADS"},
        preexec_fn=limited(resource.RLIMIT_AS, 64 * 10**9),
    )
    assert (code, report["error"]) == (0, None)
