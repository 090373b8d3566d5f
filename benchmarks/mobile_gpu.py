"""The GPU delegate on each .tflite in some folders: python mobile_gpu.py FOLDER... [--no-fix]

It sets the table's verdict beside the accelerator's, so it needs an adapter. A software one will do, as only
slowpath's own time is reported.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from harness import SLOWPATH, row, table


def report_of(*arguments):
    start, command = time.monotonic(), [*SLOWPATH, *arguments, "--target", "mobile-gpu", "--json"]
    return json.loads(
        subprocess.run(command, capture_output=True).stdout
    ), f"{time.monotonic() - start:.0f} s"


def verdict(report):
    found = report["delegation"]
    if report["error"]:
        return report["error"]["message"]
    return (
        "rejected" if found["rejection"] else f"{found['gpu_ops']} of {found['gpu_ops'] + found['cpu_ops']}"
    )


def error_in(precision, report):
    run = (report["delegation"] or {}).get(precision)
    if not run or run["skipped"]:
        return "too slow" if run and "--budget" in run["skipped"] else ""
    return "not finite" if run["error"] is None else f"{run['error']:.0e}"


def fixed(model, output):
    report, took = report_of("fix", model, "-o", output, "--allow", "gpu-delegate-fallback", "--force")
    if not report["error"] and not any(each["kept"] for each in report["rewrites"]):
        return "the same", "", "", ""
    on_cpu = f"{report['outputs']['error']:.0e}".replace("0e+00", "0") if report["outputs"] else ""
    trades = ", ".join(dict.fromkeys(each["kind"] for each in report["tradeoffs"]))
    return verdict(report), f"{on_cpu}; {error_in('float32', report)}", trades, took


def main(models, output):
    columns = ("Model", "Ops on the GPU", "Predicted", "float32", "float16", "`check` took")
    table("Phone GPUs", *columns, *("After `fix`", "Error: CPU; GPU", "Trades", "It took") * bool(output))
    for model in models:
        (measured, took), (predicted, _) = report_of("check", model), report_of("check", model, "--static")
        assert measured["error"] or measured["delegation"]["basis"] == "measured", "There is no adapter."
        agreement = "the same" if verdict(predicted) == verdict(measured) else verdict(predicted)
        errors = (error_in(each, measured) for each in ("float32", "float16"))
        row(
            f"`{model.stem}`",
            verdict(measured),
            agreement,
            *errors,
            took,
            *(fixed(model, output) if output else ()),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--no-fix", action="store_true")
    given = parser.parse_args()
    os.environ["MESA_SHADER_CACHE_DISABLE"] = "true"  # each run is then as slow as a user's first
    with tempfile.TemporaryDirectory() as scratch:
        files = [each for folder in given.folders for each in sorted(folder.glob("*.tflite"))]
        main(files, None if given.no_fix else Path(scratch, "fixed.tflite"))
