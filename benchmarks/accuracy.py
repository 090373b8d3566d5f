"""What `tune --metric cosine` gains over the exact winner, on one thread.

python accuracy.py MODEL DATA AT_LEAST [--range LOW,HIGH] [--shape SHAPE] [--batch N] [--runtime NAME]

DATA is an .npz, or a folder of photographs. `tune` gets three rows in four, and the cosine in the table is
that of the others. All sides are timed without slowpath. ONNX Runtime quantizes the original itself.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import SLOWPATH, row, table
from peers import RUNNER, race, running
from PIL import Image

SECONDS = 4


def rows_of(given):
    if given.data.is_file():
        return dict(np.load(given.data))
    checked = [
        *SLOWPATH,
        "check",
        given.model,
        "--static",
        "--json",
        *(["--shape", given.shape] if given.shape else []),
    ]
    [(name, shape)] = json.loads(subprocess.run(checked, capture_output=True).stdout)["environment"][
        "shapes"
    ].items()
    low, high = map(float, given.range.split(","))
    images = [Image.open(each).convert("RGB").resize(shape[2:0:-1]) for each in sorted(given.data.iterdir())]
    return {name: np.float32(images) / 255 * (high - low) + low}


def tune(given, folder, *flags):
    flags += ("--batch-size", str(given.batch), *(["--runtime", given.runtime] if given.runtime else []))
    start, command = (
        time.monotonic(),
        [*SLOWPATH, "tune", given.model, "-o", folder, "--threads", "1", "--json"],
    )
    report = json.loads(subprocess.run([*command, *flags], capture_output=True).stdout)
    return report["tuning"]["ranking"][0], time.monotonic() - start


def cosine(side, scratch):
    """The mean over the rows, of the worst output. Each is held to the nearest, as they get reordered."""
    expected, actual = (list(np.load(scratch / f"{each}-unseen.npz").values()) for each in ("original", side))

    def between(old, new):
        old, new = (each.reshape(len(each) if each[0].size > 1 else 1, -1) for each in (old, new))
        return np.mean((old * new).sum(1) / np.linalg.norm(old, axis=1) / np.linalg.norm(new, axis=1))

    return min(max(between(old, new) for new in actual if new.shape == old.shape) for old in expected)


def main(given, scratch):
    rows, seen, unseen, timed = (
        rows_of(given),
        *(scratch / f"{each}.npz" for each in ("seen", "unseen", "timed")),
    )
    np.savez(seen, **{name: np.delete(each, np.s_[::4], 0) for name, each in rows.items()})
    np.savez(unseen, **{name: each[::4] for name, each in rows.items()})
    np.savez(timed, **{name: each[: given.batch] for name, each in rows.items()})
    exact, _ = tune(given, scratch / "exact", "--inputs", seen)
    lossy, seconds = tune(
        given, scratch / "lossy", "--inputs", seen, "--metric", "cosine", "--at-least", given.at_least
    )
    subprocess.run([*RUNNER, "export", given.model, scratch, "int8"], capture_output=True)
    sides = {
        "original": ("litert" if given.model.suffix == ".tflite" else "tensorflow", given.model, {}),
        "exact": ("tuned", scratch / "exact", {}),
        "lossy": ("tuned", scratch / "lossy", {}),
        "onnxruntime": ("onnxruntime", scratch / "int8.onnx", {}),
    }
    ms = race(sides, timed, scratch, SECONDS)
    for side in ms:
        with running(*sides[side], unseen, scratch / f"{side}-unseen.npz", "--by-row") as block:
            block()

    peer = (
        f"{ms['onnxruntime']:.3g} ms, {cosine('onnxruntime', scratch):.4f}"
        if "onnxruntime" in ms
        else "fails"
    )
    columns = (
        "Original",
        "Exact winner",
        "With the bar",
        "Over the exact",
        "Over the original",
        "Cosine",
        "Size",
    )
    table("Speed for accuracy", "Model", "Bar", *columns, "ONNX Runtime's int8", "`tune` took", "Winner")
    row(
        f"`{given.model.stem}`",
        given.at_least,
        *(f"{ms[side]:.3g} ms" for side in ("original", "exact", "lossy")),
        *(f"{ms[side] / ms['lossy']:.2f}x" for side in ("exact", "original")),
        f"{cosine('lossy', scratch):.4f}",
        f"{lossy['size_bytes'] / 1e6:.3g} MB",
        peer,
        f"{seconds:.0f} s",
        lossy["name"].removeprefix(f"{exact['name']} + "),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("at_least")
    parser.add_argument("--range", default="-1,1")
    parser.add_argument("--shape")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--runtime")
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args(), Path(temporary))
