"""What the benchmarks share: building workloads, and watching a command's time and memory."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

HERE = Path(__file__).parent
SLOWPATH = [sys.executable, "-m", "slowpath"]


@dataclass
class Finished:
    output: str
    seconds: float
    peak_mb: float  # of the largest single process

    @property
    def json(self):
        return json.loads(self.output.splitlines()[-1])


def watch(*command, memory=False):
    """Watching memory costs time, so it is done in a run of its own."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=log)
        while memory and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, *(each.memory_info().rss for each in [process, *process.children(True)]))
            time.sleep(0.005)
        code, seconds = process.wait(), time.perf_counter() - start
        output.seek(0)
        log.seek(0)
        errors = log.read()
        if code not in (0, 1) or "Traceback" in errors:
            sys.exit(f"{command} failed with {code}:\n{errors}")
        return Finished(output.read(), seconds, peak / 2**20)


def slowpath(*arguments, memory=False):
    return watch(*SLOWPATH, *arguments, "--json", memory=memory)


def direct(python, *models, memory=False):
    return watch(python, HERE / "direct.py", *models, memory=memory)


def build(python, names):
    """Returns the folder and the TensorFlow version. Models are kept in build/ between runs."""
    script = "import tensorflow; print(tensorflow.__version__)"
    version = subprocess.check_output([python, "-c", script], text=True, stderr=subprocess.DEVNULL).strip()
    folder = HERE.parent / "build/workloads" / version
    folder.mkdir(parents=True, exist_ok=True)
    if missing := [name for name in names if name not in {each.stem for each in folder.iterdir()}]:
        watch(python, HERE / "workloads.py", folder, *missing)
    return folder, version


def table(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
