"""How often `compare` is wrong: python calibrate.py [tflite|savedmodel] [SHARE_OF_THE_RUNS]"""

import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from harness import build, row, table

import slowpath

EFFECTS = ("same", "unknown", "slower", "faster")


@contextmanager
def busy_cores(number):
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(number)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def trials(title, first, second, times, busy=0):
    with busy_cores(busy):
        speedups = [slowpath.compare(first, second, verify=False).speedup for _ in range(times)]
    effects = Counter(each.effect for each in speedups)
    row(
        title,
        times,
        *(effects[name] for name in EFFECTS),
        f"{median(1 / each.ratio for each in speedups):.3f}",
    )


if __name__ == "__main__":
    kind, share = (sys.argv[1:2] or ["tflite"])[0], float((sys.argv[2:3] or [1])[0])
    folder, _ = build(sys.executable, ["layers_20", "layers_23"])
    model, longer = (folder / f"layers_{depth}{'.tflite' * (kind == 'tflite')}" for depth in (20, 23))
    with tempfile.TemporaryDirectory() as temporary:
        copy = (shutil.copytree if model.is_dir() else shutil.copy)(model, Path(temporary, model.name))
        table(
            f"Calibration, {kind}",
            "Second side",
            "Runs",
            "Same",
            "Inconclusive",
            "Slower",
            "Faster",
            "Median time ratio",
        )
        trials("15% more layers", model, longer, round(20 * share))
        trials("A copy", model, copy, round(50 * share))
        trials("A copy, with one core kept busy", model, copy, round(50 * share), busy=1)
