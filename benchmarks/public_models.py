"""`fix` on each model in a folder, at one thread: python public_models.py FOLDER [NAME...] [--tune]

It gets no other flags, but for a --shape where an input's rank is unknown. The gain is timed without
slowpath, in several pairs of processes. --tune adds what `tune` reports.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from apart import time_apart
from harness import SLOWPATH, row, table

NOT_MODELS = (".md", ".tsv", ".txt", ".json")
PAIRS = 3  # two processes of one file can differ by a third


def report_of(verb, model, output, *flags):
    start, command = time.monotonic(), [*SLOWPATH, verb, model, "-o", output, "--threads", "1", "--json"]
    report = json.loads(subprocess.run([*command, *flags], capture_output=True).stdout)
    if not flags and "rank" in (report["error"] or {}).get("message", ""):
        return report_of(verb, model, output, "--shape", "4,4")
    return report, time.monotonic() - start


def made_up(shape, dtype):
    random = np.random.default_rng(0)
    if dtype == "string":
        return np.full(shape, "a few words of text")
    if dtype in ("uint8", "int8"):
        return random.integers(0, 256, shape).astype(dtype)
    return random.random(shape).astype(dtype)  # as ids, all are 0


def gain_without_slowpath(model, fixed, environment):
    inputs, dtypes = fixed.with_name("inputs.npz"), environment["dtypes"]
    np.savez(inputs, **{name: made_up(shape, dtypes[name]) for name, shape in environment["shapes"].items()})
    pairs = [time_apart([model, fixed], inputs) for _ in range(PAIRS)]
    return f"{median(each[model] / each[fixed] for each in pairs):.2f}x"


def outputs_of(report):
    outputs = report["outputs"]
    if not outputs or outputs["error"] is None:
        return outputs["verdict"] if outputs else ""
    return f"{outputs['error']:.0e}" if outputs["error"] else "0"


def tuned(model, scratch):
    report, _ = report_of("tune", model, scratch / f"tuned-{model.name}")
    if report["error"] or not report["speedup"]:
        return "failed" if report["error"] else "none"
    return f"{report['speedup']['ratio']:.2f}x ({report['tuning']['ranking'][0]['name']})"


def main(models, scratch, with_tune):
    columns = ("Model", "Latency", "`fix`", "Error", "Rewrites", "It took", *["`tune`"] * with_tune)
    table("Public models", *columns)
    refused = []
    for model in models:
        report, seconds = report_of("fix", model, scratch / model.name)
        if report["error"] or not report["time"]:
            why = report["error"]["message"] if report["error"] else report["caveats"][0]
            refused.append(f"- `{model.name}`: {why}")
            continue
        kept = [each["name"] for each in report["rewrites"] if each["kept"]]
        gain = gain_without_slowpath(model, scratch / model.name, report["environment"]) if kept else "none"
        cells = (f"{report['time']['ms']:.3g} ms", gain, outputs_of(report) if kept else "", ", ".join(kept))
        row(f"`{model.name}`", *cells, f"{seconds:.0f} s", *([tuned(model, scratch)] if with_tune else []))
    if refused:
        print("\nThese do not run:\n", *refused, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--tune", action="store_true")
    given = parser.parse_args()
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", OMP_NUM_THREADS="1")
    every = sorted(each for each in given.folder.iterdir() if each.suffix not in NOT_MODELS)
    with tempfile.TemporaryDirectory() as temporary:
        main([given.folder / name for name in given.names] or every, Path(temporary), given.tune)
