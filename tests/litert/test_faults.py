"""Workers that crash, hang or are orphaned. A stand-in runtime injects the fault; the rest is real."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support.command import COMMAND, digest, json_report
from support.litert import upsampler

from slowpath.backends.litert.backend import LITERT
from slowpath.backends.tensorflow.backend import TENSORFLOW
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
    if stop == signal.SIGKILL:  # the next run tidies up
        assert list(scratch.iterdir())
        json_report("check", slow_tflite, "--python", "false", env={**os.environ, "TMPDIR": str(scratch)})
    assert not list(scratch.iterdir())


def with_start_up_hook(folder, code):
    """Variables with which slowpath and its workers all run `code` first."""
    (folder / "hook").mkdir()
    (folder / "hook/sitecustomize.py").write_text(f"import os, sys\n{code}")
    paths = [str(folder / "hook"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


def test_a_kill_while_writing_leaves_the_old_output_and_no_run_opens_a_socket(slow_tflite, tmp_path):
    hook = (
        "def watch(event, arguments):\n"
        "    if event in ('socket.__new__', 'socket.getaddrinfo'):\n"
        f"        os.mkdir({str(tmp_path / 'network')!r})\n"
        "    if event == 'os.rename' and '.slowpath-' in str(arguments[0]) and 'KILL' in os.environ:\n"
        "        os.kill(os.getpid(), 9)\n"
        "sys.addaudithook(watch)\n"
    )
    variables, output, before = with_start_up_hook(tmp_path, hook), tmp_path / "to/out", digest(slow_tflite)
    output.parent.mkdir()
    output.write_text("old")
    command = [*COMMAND, "fix", slow_tflite, "-o", output, "--force", "--runs", "2", "--keep-slower"]
    killed = subprocess.run(command, env={**variables, "KILL": "1"}, capture_output=True)
    assert (killed.returncode, output.read_text(), digest(slow_tflite)) == (-9, "old", before)
    subprocess.run(command, env=variables, capture_output=True, check=True)
    assert (output.read_bytes()[4:8], os.listdir(output.parent)) == (b"TFL3", ["out"])
    assert not (tmp_path / "network").exists()


@pytest.mark.parametrize(("room", "is_packed"), [(1000, True), (1000, False), (400_000, False)])
def test_a_full_disk_is_named_and_leaves_nothing(tmp_path, room, is_packed):
    """It runs out while unpacking, while writing the inputs, or as the worker writes the outputs."""
    for name in ("model", "scratch"):
        (tmp_path / name).mkdir()
    model = upsampler(tmp_path / "model/m.tflite", kernel=(32, 3, 1, 32))
    code, report = json_report(
        *("fix", shutil.make_archive(model.parent, "zip", model.parent) if is_packed else model),
        *("-o", tmp_path / "out"),
        env={**os.environ, "TMPDIR": str(tmp_path / "scratch"), "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert (code, report["error"]["message"]) == (2, "A working file could not be written: File too large.")
    assert not (tmp_path / "out").exists()
    assert not list((tmp_path / "scratch").iterdir())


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
    assert choose_interpreter(None, LITERT.modules) == sys.executable
    [packages] = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "tflite_runtime.py").touch()
    assert choose_interpreter(None, LITERT.modules) == str(tmp_path / "env/bin/python")
    assert choose_interpreter(None, TENSORFLOW.modules) == sys.executable
