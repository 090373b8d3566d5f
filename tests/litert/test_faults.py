"""Workers that crash, hang or are orphaned. A stand-in runtime injects the fault; the rest is real."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support.command import COMMAND, json_report

from slowpath.processes.interpreters import choose_interpreter
from slowpath.processes.worker import Settings, Worker
from slowpath.results.errors import WorkerDied

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux signals and shell scripts")


def faulty_python(folder, fault):
    """An interpreter whose LiteRT runs `fault` on loading a model."""
    package = folder / "ai_edge_litert"
    package.mkdir()
    (package / "__init__.py").write_text("print('a start-up hook that talks')")
    (package / "interpreter.py").write_text(
        "import os, signal, time\n"
        "def Interpreter(**_):\n"
        f"    open({str(folder / 'pid')!r}, 'w').write(str(os.getpid()))\n"
        f"    {fault}\n"
    )
    script = folder / "python"
    script.write_text(f'#!/bin/sh\nPYTHONPATH="{folder}" exec "{sys.executable}" "$@"\n')
    script.chmod(0o755)
    return script


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "crashed while loading the model (Segmentation fault"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "out of memory"),
        ("raise MemoryError", "ran out of memory"),
    ],
)
def test_a_dead_worker_is_reported_with_the_static_findings(slow_tflite, tmp_path, fault, words):
    python = faulty_python(tmp_path, fault)
    code, report = json_report("fix", slow_tflite, "-o", tmp_path / "out", "--python", python)
    assert (code, report["output"]) == (2, None)
    assert words in report["error"]["message"]
    assert report["findings"][0]["basis"] == "predicted"
    assert not (tmp_path / "out").exists()


def test_a_hung_worker_is_stopped(tmp_path):
    worker = Worker(Settings(str(faulty_python(tmp_path, "time.sleep(999)")), "litert", patience=2))
    with pytest.raises(WorkerDied, match="hung while loading"):
        worker.ask("load", "loading", slot="a", source={"path": ""})
    assert is_gone(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_slowpath(slow_tflite, tmp_path, stop):
    python, scratch = faulty_python(tmp_path, "time.sleep(999)"), tmp_path / "scratch"
    scratch.mkdir()
    process = subprocess.Popen(
        [*COMMAND, "fix", slow_tflite, "-o", tmp_path / "out", "--python", python],
        env={**os.environ, "TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # a background job inherits it ignored
    )
    wait_for((tmp_path / "pid").exists)
    workers = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    process.send_signal(stop)
    assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode in (128 + stop, -stop)
    assert workers
    wait_for(lambda: all(map(is_gone, workers)))
    assert not (tmp_path / "out").exists()
    assert stop == signal.SIGKILL or not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("python", "words"), [("/no/such/python", "no Python interpreter"), ("false", "starting")]
)
def test_a_bad_interpreter_is_named(slow_tflite, python, words):
    code, report = json_report("check", slow_tflite, "--python", python)
    assert code == 2
    assert words in report["error"]["message"]


def test_an_active_environment_is_used_only_if_it_has_the_runtime(tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "env"))
    assert choose_interpreter(None, "litert") == sys.executable
    [packages] = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "tflite_runtime.py").touch()
    assert choose_interpreter(None, "litert") == str(tmp_path / "env/bin/python")
    assert choose_interpreter(None, "tensorflow") == sys.executable
