"""`tune` against ONNX Runtime and OpenVINO, in float32 on one thread: python peers.py PYTHON [FOLDER]

PYTHON has the packages of constraints-peers.txt, and TensorFlow. FOLDER holds the models as
peers_workloads.py writes them, which builds the default one.
"""

import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from harness import HERE, row, slowpath, table, watch

BLOCK_SECONDS, ROUNDS_SECONDS, FRESH_STARTS = 0.05, 8, 3
TOLERANCE = 1e-4
GENERATOR = np.random.default_rng(0)
# By model: what the peers are given, and the input. tf2onnx makes an invalid model of a compiled function.
WORKLOADS = {
    "speech_gan.tflite": ("speech_gan.tflite", GENERATOR.standard_normal((1, 16384, 1, 1), np.float32)),
    "xla_depthwise": ("xla_depthwise_twin", GENERATOR.standard_normal((8, 96, 96, 3), np.float32)),
    "einsum_encoder": ("einsum_encoder", GENERATOR.integers(0, 2000, (32, 128), np.int32)),
}


@contextlib.contextmanager
def running(python, runtime, model, variables, inputs, outputs):
    """Gives a function that times one block of calls."""
    command = [python, HERE / "peers_runner.py", runtime, model, inputs, outputs]
    with tempfile.TemporaryFile("w+") as log:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "text": True}
        with subprocess.Popen(command, env=os.environ | variables, **pipes) as child:

            def block():
                print(BLOCK_SECONDS, file=child.stdin, flush=True)
                if answer := child.stdout.readline():
                    return float(answer) * 1e3
                log.seek(0)
                sys.exit(f"{runtime} failed on {model}:\n{log.read()}")

            yield block


def race(sides, inputs, scratch):
    """Each side's median milliseconds, and its output. It restarts them, as two processes can differ."""
    times = {name: [] for name in sides}
    for _ in range(FRESH_STARTS):
        with contextlib.ExitStack() as stack:
            blocks = {
                name: stack.enter_context(running(*side, inputs, scratch / f"{name}.npy"))
                for name, side in sides.items()
            }
            for block in [*blocks.values()] * 2:
                block()
            end = time.monotonic() + ROUNDS_SECONDS
            while time.monotonic() < end:
                for name in random.sample(list(blocks), len(blocks)):
                    times[name].append(blocks[name]())
    return {name: median(times[name]) for name in sides}, {n: np.load(scratch / f"{n}.npy") for n in sides}


def measure(peers_python, folder, name, scratch):
    """Prints a row, and returns how far `tune` is ahead of the better peer."""
    model, (for_peers, x) = folder / name, WORKLOADS[name]
    tuned, onnx, inputs = scratch / "tuned", scratch / "model.onnx", scratch / "x.npy"
    np.save(inputs, x)
    seconds = slowpath("tune", model, "-o", tuned, "--threads", 1).seconds
    settings = json.loads((tuned / "settings.json").read_text())
    if settings["xnnpack"] is False:
        sys.exit(f"The winner on {name} runs without XNNPACK, which peers_runner.py cannot do.")
    source = "--saved-model" if model.is_dir() else "--tflite"
    watch(peers_python, "-m", "tf2onnx.convert", source, folder / for_peers, "--output", onnx, "--opset", 17)

    original = "tensorflow" if model.is_dir() else "litert"
    variables = settings["variables"]  # one that helps any program should help the peers too
    sides = {
        "original": (sys.executable, original, model, {}),
        "tune": (sys.executable, settings["runtime"], tuned / settings["model"], variables),
        "onnxruntime": (peers_python, "onnxruntime", onnx, variables),
        "openvino": (peers_python, "openvino", folder / for_peers, variables),
        "openvino_from_onnx": (peers_python, "openvino", onnx, variables),
    }
    ms, outputs = race(sides, inputs, scratch)
    expected = outputs["original"]
    errors = {side: np.linalg.norm(y - expected) / np.linalg.norm(expected) for side, y in outputs.items()}
    if wrong := {side: f"{error:.0e}" for side, error in errors.items() if not error <= TOLERANCE}:
        sys.exit(f"On {name}, these do not give the original's output: {wrong}")

    peers = ms["onnxruntime"], min(ms["openvino"], ms["openvino_from_onnx"])
    ahead = min(peers) / ms["tune"]
    winner = ", ".join(settings["rewrites"]) or "the original"
    times = (f"{each:.1f} ms" for each in (ms["original"], *peers, ms["tune"]))
    row(f"`{model.stem}`", *times, f"{ahead:.2f}x", f"{errors['tune']:.0e}", f"{seconds:.0f} s", winner)
    return ahead


def main(peers_python, folder=None):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if folder is None:
        folder = HERE.parent / "build/workloads/peers"
        if not all((folder / name).exists() for name in WORKLOADS):
            folder.mkdir(parents=True, exist_ok=True)
            watch(sys.executable, HERE / "peers_workloads.py", folder)
    columns = "Original", "ONNX Runtime", "OpenVINO", "`tune`", "Ahead of the better", "Error", "`tune` took"
    table("`tune` against its peers", "Model", *columns, "Winner")
    ahead = []
    for name in WORKLOADS:
        with tempfile.TemporaryDirectory() as scratch:
            ahead.append(measure(peers_python, Path(folder), name, Path(scratch)))
    row("Geometric mean", *[""] * 4, f"{geometric_mean(ahead):.2f}x", *[""] * 3)


if __name__ == "__main__":
    main(*sys.argv[1:]) if 2 <= len(sys.argv) <= 3 else sys.exit(__doc__)
