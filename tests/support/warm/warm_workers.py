"""Forks the tests' TensorFlow workers from a process that has imported TensorFlow already.

That import is most of a test's time. A worker is still a process of its own, with the real runtime; the one
that slowpath started only stands in for it. With another interpreter, or other variables than the test
session's, a worker starts cold, as it does for users. SLOWPATH_TEST_COLD=1 makes them all do so.
"""

import contextlib
import fcntl
import gc
import importlib
import itertools
import json
import os
import re
import runpy
import select
import signal
import socket
import subprocess
import sys

HOME, SESSION = "SLOWPATH_TEST_WARM", "SLOWPATH_TEST_SESSION"
READ_ON_IMPORT = re.compile(r"TF_|XLA|CUDA|NVIDIA|KERAS|OMP|KMP|ONEDNN|DNNL|MKL|LD_|PYTHON|HOME$")


def setting():
    variables = {name: value for name, value in os.environ.items() if READ_ON_IMPORT.match(name)}
    return json.dumps([sys.executable, sorted(os.sched_getaffinity(0)), variables], sort_keys=True)


def switch_on(folder):
    """Removing the folder ends the warm processes."""
    paths = [os.path.dirname(__file__), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    os.environ[HOME], os.environ[SESSION] = folder, json.dumps([os.getpid(), setting()])


def hand_over(arguments):
    """Returns only if the worker has to start cold."""
    if SESSION not in os.environ or json.loads(os.environ[SESSION])[1] != setting():
        return
    first = os.fdopen(0, "rb", buffering=0, closefd=False).readline().decode()
    sys.stdin = itertools.chain([first], sys.stdin)
    request = json.loads(first)
    if request["runtime"] != "tensorflow":
        return
    link = _connect(request["keras"] or 0)
    task = {"first": first, "arguments": arguments, "folder": os.getcwd(), "variables": dict(os.environ)}
    socket.send_fds(link, [b"!"], [0, 1, 2])
    link.sendall(json.dumps(task).encode() + b"\n")
    code = int(link.recv(16) or 1)
    if code < 0:
        os.kill(os.getpid(), -code)
    os._exit(code)


def _connect(keras):
    address = os.path.join(os.environ[HOME], f"keras-{keras}")
    with open(address + ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.exists(address):
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(address)
                listener.listen(64)
                quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
                command = [sys.executable, __file__, str(listener.fileno()), str(keras)]
                subprocess.Popen(
                    command, pass_fds=[listener.fileno()], start_new_session=True, cwd="/", **quiet
                )
    link = socket.socket(socket.AF_UNIX)
    link.connect(address)
    return link


def _serve(listener, keras):
    if keras:
        library = importlib.import_module("slowpath.worker.keras.library")
        library.select(keras)
        with contextlib.suppress(ImportError):
            library.import_keras(keras)
    importlib.import_module("tensorflow")
    gc.freeze()  # or each collection would copy the pages that the workers share
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    session = json.loads(os.environ[SESSION])[0]
    listener.settimeout(1)
    while os.path.isdir(os.environ[HOME]) and os.path.exists(f"/proc/{session}"):
        with contextlib.suppress(TimeoutError), listener.accept()[0] as link:
            if not os.fork():
                try:
                    _supervise(link)
                finally:
                    os._exit(1)


def _supervise(link):
    """The worker and its stand-in end together, whichever goes first."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(link, 1, 3)[1]
    task = json.loads(link.makefile().readline())
    ended, while_alive = os.pipe()
    if not (worker := os.fork()):
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        os.chdir(task["folder"])
        os.environ.update(task["variables"])
        sys.argv, sys.stdin = task["arguments"], itertools.chain([task["first"]], os.fdopen(0))
        runpy.run_path(sys.argv[0], run_name="__main__")
    os.close(while_alive)
    if link in select.select([link, ended], [], [])[0]:
        os.kill(worker, signal.SIGKILL)
    link.sendall(str(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])).encode())


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
