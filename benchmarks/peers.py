"""`tune --runtime any` against ONNX Runtime and OpenVINO, on one thread: python peers.py [FOLDER [NAME...]]

The peers get the original, and compute in float32. The winner runs through its own load.py. Without FOLDER,
the models are the three that peers_workloads.py builds. FOLDER/INDEX.tsv may give each `name` a `shape`.
"""

import argparse
import contextlib
import csv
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
from ai_edge_litert.interpreter import Interpreter
from harness import HERE, SLOWPATH, row, table, watch

BLOCK_SECONDS, FRESH_STARTS = 0.05, 3
# An answer is wrong past these. A quantized model's may also be a few times what LiteRT's kernels differ by.
TOLERANCE, QUANTIZED, DRIFTS = 1e-3, 2e-2, 3
RUNNER = [sys.executable, HERE / "peers_runner.py"]
NOT_MODELS = (".md", ".tsv", ".txt", ".json")
WORKLOADS = {"speech_gan.tflite": "stored", "xla_depthwise": "stored", "einsum_encoder": "32,128"}
TWINS = {"xla_depthwise": "xla_depthwise_twin"}  # for the peers: tf2onnx makes an invalid model of XLA's
PEERS = {"ONNX Runtime": ["onnxruntime"], "OpenVINO": ["openvino", "openvino_from_onnx"]}


def made_up(shape, dtype):
    generator = np.random.default_rng(0)
    if "int" in dtype:  # pixels, or else ids that any table has
        return generator.integers(0, 256 if "int8" in dtype else 2, shape).astype(dtype)
    return generator.random(shape).astype(dtype)


@contextlib.contextmanager
def running(runtime, model, variables, inputs, outputs, *flags):
    """Gives a function that times one block of calls, and gives None once the process has failed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
    with subprocess.Popen(
        [*RUNNER, runtime, model, inputs, outputs, *flags], env=os.environ | variables, **pipes
    ) as child:

        def block():
            with contextlib.suppress(BrokenPipeError):
                child.stdin.write(f"{BLOCK_SECONDS}\n".encode())
            answer = child.stdout.readline()
            return float(answer) * 1e3 if answer else None

        yield block


def race(sides, inputs, scratch, seconds):
    """The median milliseconds of each side that runs. It restarts them, as two processes can differ."""
    times = {name: [] for name in sides}
    for _ in range(FRESH_STARTS):
        with contextlib.ExitStack() as stack:
            blocks = {
                name: stack.enter_context(running(*sides[name], inputs, scratch / f"{name}.npz"))
                for name in times
            }
            times = {name: times[name] for name, block in blocks.items() if block() and block()}
            end = time.monotonic() + seconds
            while times and time.monotonic() < end:
                for name in random.sample(list(times), len(times)):
                    times[name].append(blocks[name]())
    return {name: median(each) for name, each in times.items() if all(each)}


def error_of(side, scratch):
    """Of the worst output. Converters rename and reorder them, so each is held to the nearest."""
    expected, actual = (
        [each.astype(float).ravel() for each in np.load(scratch / f"{name}.npz").values()]
        for name in ("original", side)
    )

    def nearest(old):
        gaps = [
            np.linalg.norm(new - old) for new in actual if new.size == old.size and np.isfinite(new).all()
        ]
        return min(gaps, default=np.inf) / (np.linalg.norm(old) or 1)

    return max(map(nearest, expected))


def allowed_error(model, inputs, scratch):
    if model.suffix != ".tflite":
        return TOLERANCE
    with running("litert_builtin", model, {}, inputs, scratch / "builtin.npz") as block:
        drift = error_of("builtin", scratch) if block() else 0
    tensors = Interpreter(str(model)).get_tensor_details()
    is_quantized = any(each["quantization_parameters"]["scales"].size for each in tensors)
    return max(QUANTIZED, DRIFTS * drift) if is_quantized else TOLERANCE


def tune(model, shape, folder, runtime):
    """Its report, and the seconds that it took."""
    flags = [*(["--shape", shape] if shape != "stored" else []), *(["--runtime", runtime] if runtime else [])]
    start = time.monotonic()
    done = subprocess.run(
        [*SLOWPATH, "tune", model, "-o", folder, "--threads", "1", "--json", *flags], capture_output=True
    )
    return json.loads(done.stdout), time.monotonic() - start


def measure(model, shape, scratch, given):
    """Prints a row, and returns how far `tune` is ahead of the better peer, if both have a time."""
    tuned, onnx, inputs = scratch / "tuned", scratch / "model.onnx", scratch / "x.npz"
    report, seconds = tune(model, shape, tuned, None if given.own_runtimes else "any")
    if report["error"]:
        return row(f"`{model.stem}`", *[""] * 7, f"`tune` failed: {report['error']['message']}")
    shapes, dtypes = report["environment"]["shapes"], report["environment"]["dtypes"]
    np.savez(inputs, **{name: made_up(sizes, dtypes[name]) for name, sizes in shapes.items()})
    for_peers = model.with_name(TWINS.get(model.name, model.name))
    with contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run([*RUNNER, "export", for_peers, scratch], capture_output=True, timeout=300)
    for_peers = scratch / "exported" if (scratch / "exported").exists() else for_peers

    # A variable that helps any program should help the peers too.
    variables = json.loads((tuned / "settings.json").read_text())["variables"]
    sides = {
        "original": ("litert" if model.suffix == ".tflite" else "tensorflow", model, {}),
        "tune": ("tuned", tuned, {}),
        "onnxruntime": ("onnxruntime", onnx, variables),
        "openvino": ("openvino", for_peers, variables),
        "openvino_from_onnx": ("openvino", onnx, variables),
    }
    ms = race(sides, inputs, scratch, given.seconds)
    if "original" not in ms:
        return row(f"`{model.stem}`", "fails", *[""] * 7)
    errors, allowed = {side: error_of(side, scratch) for side in ms}, allowed_error(model, inputs, scratch)
    right = {side: ms[side] for side in ms if errors[side] <= allowed}

    def cell(*names):
        if times := [right[name] for name in names if name in right]:
            return f"{min(times):.3g} ms"
        wrong = [(errors[name], ms[name]) for name in names if name in ms]
        return "wrong by {:.0e} ({:.3g} ms)".format(*min(wrong)) if wrong else "fails"

    peers = [right[name] for names in PEERS.values() for name in names if name in right]
    ahead = min(peers) / right["tune"] if peers and "tune" in right else None
    times = cell("original"), *(cell(*names) for names in PEERS.values()), cell("tune")
    figures = f"{ahead:.2f}x" if ahead else "", f"{errors['tune']:.0e}" if "tune" in ms else ""
    row(f"`{model.stem}`", *times, *figures, f"{seconds:.0f} s", report["tuning"]["ranking"][0]["name"])
    return ahead


def built_workloads():
    folder = HERE.parent / "build/workloads/peers"
    if not all((folder / name).exists() for name in WORKLOADS):
        folder.mkdir(parents=True, exist_ok=True)
        watch(sys.executable, HERE / "peers_workloads.py", folder)
    return folder, WORKLOADS


def models_in(folder):
    shapes, index = {}, folder / "INDEX.tsv"
    if index.exists():
        rows = csv.DictReader(index.read_text().splitlines(), delimiter="\t")
        shapes = {each["name"]: each.get("shape") for each in rows}
    names = sorted(each.name for each in folder.iterdir() if each.suffix not in NOT_MODELS)
    return folder, {name: shapes.get(name) or "stored" for name in names}


def main(given):
    folder, shapes = models_in(given.folder) if given.folder else built_workloads()
    if unknown := set(given.names) - set(shapes):
        sys.exit(f"{folder} has no {', '.join(sorted(unknown))}.")
    columns = "Original", *PEERS, "`tune`", "Ahead of the better", "Error", "`tune` took", "Winner"
    table("`tune` against its peers", "Model", *columns)
    ahead = []
    for name in given.names or shapes:
        with tempfile.TemporaryDirectory() as scratch:
            ahead.append(measure(folder / name, shapes[name], Path(scratch), given))
    if ahead := [each for each in ahead if each]:
        row(f"Geometric mean of {len(ahead)}", *[""] * 4, f"{geometric_mean(ahead):.2f}x", *[""] * 3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--own-runtimes", action="store_true", help="tune without --runtime any")
    parser.add_argument("--seconds", type=float, default=5, help="of timing, in each of three fresh starts")
    main(parser.parse_args())
